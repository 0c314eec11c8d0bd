from tests.support.projects import shell, write
from tests.support.server import call, finish, forever, http_error

KEY = "sk-dummy-4f9a1c77e2b0"
TOKEN = "tok_81d3aa90c4f2"
SECRETS = {"AGENT_API_KEY": KEY, "DEPLOY_TOKEN": TOKEN}


def test_commands_get_no_secret_unless_it_is_passed_on(project):
    dump = [shell("env > seen"), finish()]
    project.run(dump, env={**SECRETS, "ODD_NAME": "x"}).ended()
    assert "ODD_NAME" in project.read("seen")
    assert not any(value in project.read("seen") for value in SECRETS.values())

    project.run(dump, "--set", "sandbox.pass_env=DEPLOY_TOKEN", env=SECRETS).ended()
    assert (TOKEN in project.read("seen"), KEY in project.read("seen")) == (True, False)


def test_a_key_under_a_name_of_the_users_choice_is_withheld_too(project):
    flags = ("--set", "model.api_key_env=WORK")
    ran = project.run([shell("env > seen"), finish()], *flags, env={"WORK": KEY}).ended()
    assert ran.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in project.read("seen")


def test_a_secret_is_masked_in_output_journal_and_requests(project):
    project.user_config(f"Mind {TOKEN}.", "AGENTS.md")
    project.write({"notes": f"{KEY}\n{TOKEN}\n"})
    script = [shell("cat notes"), call("read_file", path="notes"), http_error(400, f"bad {KEY} {TOKEN}")]
    ran = project.run(script, "-v", "--jsonl", prompt=f"Use {TOKEN}.", env=SECRETS).ended("REQUEST_REJECTED")

    assert "[masked:DEPLOY_TOKEN]" in ran.results[0]
    everything = [ran.stdout, ran.stderr, project.journal_path(ran.session).read_text()]
    everything += [request.raw.decode() for request in ran.requests]
    assert not any(value in text for text in everything for value in SECRETS.values())


def test_a_mask_is_never_written_back_into_a_file(project):
    project.write({"settings": f"token={TOKEN}\ndebug=0\n"})
    script = [
        call("read_file", path="settings"),
        lambda request: write("settings", request.results[0].replace("debug=0", "debug=1")),
        call("edit_file", path="settings", old="debug=0", new="debug=2"),
        finish(),
    ]
    assert project.run(script, env=SECRETS).ended().results[1].startswith("Not run")
    assert project.read("settings") == f"token={TOKEN}\ndebug=2\n"


def test_a_red_check_names_what_was_withheld(project):
    ran = project.run([forever(finish())], "--verify", 'test -n "$DEPLOY_TOKEN"', env=SECRETS)
    assert "DEPLOY_TOKEN" in ran.ended("CHECK_FAILED").stderr.partition("error[")[2].replace(
        "$DEPLOY_TOKEN", ""
    )


def test_a_check_that_holds_a_secret_still_works_after_a_resume(project):
    project.write({"notes": TOKEN})
    project.run([finish()], "--verify", f"grep -qF {TOKEN} notes", env=SECRETS).ended()
    assert project.resume("last", [finish()], env=SECRETS).ended().line["verified"] == "yes"


def test_a_secret_written_into_a_servers_settings_is_masked_too(project):
    project.user_config(f'[mcp.x]\ncommand = "false"\noptional = true\nenv.SOME_TOKEN = "{TOKEN}"\n')
    ran = project.write({"notes": TOKEN}).run([call("read_file", path="notes"), finish()]).ended()
    assert ran.results == ["[masked:SOME_TOKEN]"]
