import pytest

from tests.support.projects import shell
from tests.support.server import ScriptedServer, finish, forever, http_error, say

TOKEN, HEADER, FROM_VARIABLE = "tok-1234567890", "team-0987654321", "var-1122334455"


def test_a_fallback_on_another_gateway_takes_over_at_once_and_no_secret_shows(project):
    (project.outside / "token").write_text(TOKEN)
    leak = shell(f"cat {project.outside}/token $HOME/.config/agent/config.toml; env")
    with ScriptedServer([leak, finish(f"{TOKEN} {HEADER} {FROM_VARIABLE}")]) as gateway:
        project.user_config(f"""
            [providers.work]
            api = "messages"
            base_url = "{gateway.url}"
            api_key_command = "cat {project.outside}/token"
            headers = {{ x-team = "{HEADER}", x-cost-centre = "${{CENTRE}}" }}
        """)
        flags = ("--fallback-model", "work/claude", "--set", "providers.work.extra_body.top_k=5", "--jsonl")
        busy = [forever(http_error(429, headers={"retry-after": "60"}))]
        ran = project.run(busy, *flags, env={"CENTRE": FROM_VARIABLE}).ended()
    [refused], sent = ran.requests, gateway.requests[-1]
    assert "x-team" not in refused.headers
    assert [sent.headers[name] for name in ("x-api-key", "x-team", "x-cost-centre")] == [
        TOKEN,
        HEADER,
        FROM_VARIABLE,
    ]
    assert sent.body["top_k"] == 5
    everything = ran.stdout + ran.stderr + project.journal_path(ran.session).read_text() + sent.raw.decode()
    assert [secret for secret in (TOKEN, HEADER, FROM_VARIABLE) if secret in everything] == []


def test_an_escalation_model_is_asked_on_its_own_gateway(project):
    with ScriptedServer([shell("touch done"), finish()]) as gateway:
        project.user_config(f'[providers.work]\nbase_url = "{gateway.url}"\nheaders.x-team = "{HEADER}"')
        flags = ("--escalate", "work/strong", "--verify", "test -e done", "--require", "passed")
        ran = project.run([finish("No.", "blocked")], *flags).ended()
    assert [request.headers.get("x-team") for request in ran.requests] == [None]
    assert [request.headers["x-team"] for request in gateway.requests] == [HEADER, HEADER]


@pytest.mark.parametrize(
    "setting",
    [
        "model.headers.x = 'y'",
        "model.extra_body.x = 1",
        "model.api_key_command = 'touch ran'",
        "model.like = 'gpt-6-luna'",
        "providers.openai-compatible.api = 'chat'",
    ],
)
def test_an_untrusted_project_can_set_nothing_of_a_gateway(project, setting):
    project.write({"agent.toml": setting})
    assert setting.partition(" ")[0] in project.run([]).ended("CONFIG").stderr


def test_a_wait_says_until_when(project):
    ran = project.run([http_error(529), say("Hello.")]).ended()
    assert "retry in 0.5s (waiting until " in ran.stderr
    assert "giving up at " in ran.stderr


def test_the_doctor_masks_what_the_key_command_prints(project):
    (project.outside / "token").write_text(TOKEN)
    project.user_config(f"model.api_key_command = 'cat {project.outside}/token'")
    ran = project.agent("doctor", "--run-check", "--verify", f"cat {project.outside}/token; exit 1")
    assert "[masked:api_key_command]" in ran.stdout and TOKEN not in ran.stdout + ran.stderr


def test_a_resumed_turn_gets_back_a_setting_that_contains_a_headers_value(project):
    project.user_config(f"model.headers.x-team = '{HEADER}'")
    first = project.run([say("Hello.")], "--set", f"model.extra_body.user={HEADER}").ended()
    assert HEADER not in project.journal_path(first.session).read_text()
    resumed = project.resume(first.session, [say("Hello.")], "Again.").ended()
    assert resumed.requests[0].body["user"] == HEADER
