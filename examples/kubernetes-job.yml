# A Kubernetes Job (1.31 or newer) that mends a repository's tests and leaves the export on a volume.
#
# Replace both URLs. It needs a Secret `latchwork` with the key `api-key`, and a PersistentVolumeClaim
# `latchwork-exports`. For a private repository, give a read-only token to the `prepare` container alone.
apiVersion: batch/v1
kind: Job
metadata:
  name: mend
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes:
          operator: NotIn
          values: [10, 11, 13] # no connection, rate limit, provider trouble
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 1800
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: prepare
          image: python:3.13
          securityContext: &least
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - { name: HOME, value: /job/home }
            - { name: LATCHWORK_SOURCE, value: "git+https://example.invalid/OWNER/latchwork.git@REF" }
            - { name: REPOSITORY, value: "https://example.invalid/OWNER/PROJECT.git" }
          command: [bash, -euc]
          args:
            - |
              mkdir -p "$HOME"
              python -m venv /job/latchwork
              /job/latchwork/bin/pip install --quiet "$LATCHWORK_SOURCE"
              git clone --depth 1 "$REPOSITORY" /job/project
              python -m venv /job/venv
              /job/venv/bin/pip install --quiet --editable /job/project pytest
          volumeMounts:
            - { name: job, mountPath: /job }
      containers:
        - name: agent
          image: python:3.13
          securityContext: *least
          workingDir: /job/project
          env:
            - { name: HOME, value: /job/home }
            - { name: PROMPT, value: Make the failing tests pass. }
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: { name: latchwork, key: api-key }
            # Exit 6 means that the node allows no sandbox. To let the pod be the only confinement, add:
            # - { name: AGENT_SANDBOX__MODE, value: "off" }
          command: [bash, -uc]
          args:
            - |
              /job/latchwork/bin/agent run --verify "/job/venv/bin/pytest -q" --test-edits strict \
                --require-changes --max-cost 5 --timeout 20m --json -- "$PROMPT"
              status=$?
              /job/latchwork/bin/agent export last "/exports/$HOSTNAME"
              exit "$status"
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: job, mountPath: /job }
            - { name: exports, mountPath: /exports }
      volumes:
        - { name: job, emptyDir: {} }
        - name: exports
          persistentVolumeClaim: { claimName: latchwork-exports }
