import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from latchwork.workspace.shell.environment import user_environment, withheld


def install(prefix, *programs):
    (prefix / "bin").mkdir(parents=True, exist_ok=True)
    for program in programs:
        (prefix / "bin" / program).touch(mode=0o755)
    return prefix


@pytest.fixture
def ours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "ours"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path / "ours/lib"))
    return install(tmp_path / "ours", "python")


@pytest.fixture
def system(tmp_path):
    return install(tmp_path / "system", "python")


@pytest.fixture
def activated(ours, system):
    return {"PATH": f"{ours}/bin:{system}/bin", "VIRTUAL_ENV": str(ours)}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/.git/HEAD").touch()
    (tmp_path / "repo/app").mkdir()
    return tmp_path / "repo/app"


def provider(program, environment):
    return Path(shutil.which(program, path=environment["PATH"])).parent.parent


def test_our_virtualenv_does_not_leak_in(root, activated, system):
    environment = user_environment(root, activated)
    assert environment["PATH"] == f"{system}/bin"
    assert "VIRTUAL_ENV" not in environment


def test_a_runner_installed_beside_us_stays_usable_behind_the_users_python(root, activated, ours, system):
    install(ours, "pytest")
    environment = user_environment(root, activated)
    assert (provider("python", environment), provider("pytest", environment)) == (system, ours)


def test_the_only_interpreter_is_kept(root, ours):
    assert provider("python", user_environment(root, {"PATH": f"{ours}/bin"})) == ours


def test_a_system_python_that_we_run_on_stays_in_place(root, activated, ours, monkeypatch):
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert provider("python", user_environment(root, activated)) == ours


def test_our_virtualenv_stays_if_it_lies_in_the_repository(root, system, monkeypatch):
    shared = install(root.parent / "env", "python")
    monkeypatch.setattr(sys, "prefix", str(shared))
    assert provider("python", user_environment(root, {"PATH": f"{shared}/bin:{system}/bin"})) == shared


def test_our_virtualenv_stays_if_the_project_is_installed_in_it(root, activated, ours):
    (ours / "lib/app-1.dist-info").mkdir(parents=True)
    (ours / "lib/app-1.dist-info/direct_url.json").write_text(json.dumps({"url": root.as_uri()}))
    assert provider("python", user_environment(root, activated)) == ours


@pytest.mark.parametrize("place", [".venv", "venv", "../.venv"])
def test_the_projects_virtualenv_comes_first(root, activated, place):
    theirs = install(root / place, "python").resolve()
    environment = user_environment(root, activated)
    assert provider("python", environment) == Path(environment["VIRTUAL_ENV"]) == theirs


def test_a_virtualenv_above_the_repository_is_not_the_projects(root, activated, system, tmp_path):
    install(tmp_path / ".venv", "python")
    assert provider("python", user_environment(root, activated)) == system


SECRET = [
    "AGENT_API_KEY",
    "OPENAI_API_KEY",
    "GITHUB_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "PGPASSWORD",
    "MYSQL_PWD",
]
SECRET += [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "npm_config__authToken",
    "STRIPE_KEY",
    "TOKEN_FOR_CI",
    "API_TOKENS",
]
HARMLESS = ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "TOKEN_LIMIT", "SSH_AUTH_SOCK", "OLDPWD", "KEYBOARD"]
HARMLESS += ["GIT_CONFIG_KEY_0", "GIT_AUTHOR_NAME", "TIKTOKEN_CACHE_DIR"]


def test_secrets_are_withheld_and_look_alikes_are_not(root):
    environ = dict.fromkeys(SECRET + HARMLESS, "value")
    assert list(withheld(environ)) == SECRET
    assert user_environment(root, environ).keys() & environ.keys() == set(HARMLESS)


def test_pass_env_lets_names_and_patterns_through(root):
    environ = {"GITHUB_TOKEN": "1", "AWS_SECRET_ACCESS_KEY": "2", "HF_TOKEN": "3"}
    assert withheld(environ, ["GITHUB_TOKEN", "AWS_*"]) == {"HF_TOKEN": "3"}
    assert user_environment(root, environ, ["GITHUB_TOKEN"])["GITHUB_TOKEN"] == "1"


def test_the_users_pager_editor_and_colour_are_overridden(root):
    environment = user_environment(root, {"PAGER": "less", "EDITOR": "vi", "FORCE_COLOR": "1"})
    assert (environment["PAGER"], environment["EDITOR"], environment["NO_COLOR"]) == ("cat", "false", "1")
    assert "FORCE_COLOR" not in environment


def test_a_further_name_is_withheld_unless_it_is_passed(tmp_path):
    environ = {"MY_LOGIN": "value"}
    assert withheld(environ, also_secret=["MY_LOGIN"]) == environ
    assert "MY_LOGIN" not in user_environment(tmp_path, environ, also_secret=["MY_LOGIN"])
    assert withheld(environ, ["MY_LOGIN"], ["MY_LOGIN"]) == {}


@pytest.mark.skipif(sys.platform != "linux", reason="there is no /proc")
def test_a_child_finds_no_secret_in_our_proc_entries_and_we_keep_ours():
    program = """
import subprocess
from latchwork.workspace.shell.environment import hide_secrets_from_proc
look = "for d in /proc/$PPID /proc/$PPID/task/*; do grep -ao hush $d/environ; true <$d/mem && echo $d; done"
hide_secrets_from_proc()
subprocess.run(look, shell=True, env={})
subprocess.run("echo kept $A_TOKEN", shell=True)
"""
    done = subprocess.run([sys.executable, "-c", program], env={"A_TOKEN": "hush"}, capture_output=True)
    assert done.stdout == b"kept hush\n"
