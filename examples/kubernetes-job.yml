# A Kubernetes Job (1.31 or newer) that fixes a repository's tests, and leaves a branch and the export on a
# volume, in a folder named after the Job's uid. Nothing is pushed.
#
# Replace both URLs. It needs a Secret `latchwork` with the key `api-key`, and a PersistentVolumeClaim
# `latchwork-jobs`. For a private repository, give a read-only token to the `prepare` container alone.
#
# The checkout and the sessions are on the volume too. So the next pod resumes, within what is left of the $5,
# even if this one is killed before it can export.
apiVersion: batch/v1
kind: Job
metadata:
  name: mend
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: Count # an evicted or preempted pod is replaced, whatever its exit status
        onPodConditions:
          - type: DisruptionTarget
      - action: FailJob
        onExitCodes:
          containerName: agent
          operator: NotIn
          values: [10, 11, 13, 137, 143] # no connection, rate limit, provider trouble, killed, terminated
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
            - &uid
              name: JOB_UID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" }
            - { name: HOME, value: /job/home }
            - { name: LATCHWORK_SOURCE, value: "git+https://example.invalid/OWNER/latchwork.git@REF" }
            - { name: REPOSITORY, value: "https://example.invalid/OWNER/PROJECT.git" }
          command: [bash, -euc]
          args:
            - |
              [ ! -e /job/prepared ] || exit 0
              rm -rf /job/latchwork /job/project /job/venv
              mkdir -p "$HOME"
              python -m venv /job/latchwork
              /job/latchwork/bin/pip install --quiet "$LATCHWORK_SOURCE"
              git clone --depth 1 "$REPOSITORY" /job/project
              python -m venv /job/venv
              /job/venv/bin/pip install --quiet --editable /job/project pytest
              touch /job/prepared
          volumeMounts: &mounts
            - { name: jobs, mountPath: /job, subPathExpr: $(JOB_UID) }
      containers:
        - name: agent
          image: python:3.13
          securityContext: *least
          workingDir: /job/project
          env:
            - *uid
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
              agent=/job/latchwork/bin/agent
              # A session without a prompt was killed before it had its task, and has spent nothing.
              state="$("$agent" sessions --json | python3 -I -c '
              import json, sys
              print(next((s["status"] for s in json.load(sys.stdin) if s["prompt"] or s["tokens"]), "new"))
              ')" || exit
              status=0
              if [ "$state" != completed ]; then
                how=(resume mend)
                if [ "$state" = new ]; then
                  rm -rf /job/home/.local/state/agent # frees the id
                  how=(run --session-id mend -- "$PROMPT")
                fi
                "$agent" "${how[0]}" --verify "/job/venv/bin/pytest -q" --require proved --test-edits strict \
                  --require-changes --attempts 2 --branch mend --max-cost 5 --timeout 20m --json "${how[@]:1}" &
                trap 'kill "$!"' TERM
                wait "$!" || status=$?
                wait # after a TERM, for the run to stop
              fi
              "$agent" export last /job/export >&2 || status=$((status ? status : $?))
              exit "$status"
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          volumeMounts: *mounts
      volumes:
        - name: jobs
          persistentVolumeClaim: { claimName: latchwork-jobs }
