"""What a command can and cannot do, under each back end."""

import os
import socket
import subprocess
import threading

import pytest

from latchwork.core.errors import AgentError, ExitReason
from latchwork.workspace.sandbox import kernel, open_sandbox
from tests.support.programs import OF_THE_KERNEL, needs

pytestmark = pytest.mark.anyio


def python(code):
    return f'"$PYTHON" -IS -c "{code}"'


async def succeeds(shell, command):
    result = await shell.run(command, timeout=60)
    assert result.exit_code == 0, result.output
    return result.output


async def refused(shell, command):
    """The note that the output ends with."""
    result = await shell.run(command, timeout=60)
    assert result.exit_code, command
    assert result.output.splitlines()[-1].startswith("[the sandbox "), result.output
    return result.output.splitlines()[-1]


async def test_the_workspace_temp_files_devices_and_renames_work(machine, backend):
    shell = machine.shell(backend)
    await succeeds(shell, 'mkdir a b && echo new > "$(mktemp)" && mv "$(mktemp)" a/f && : > /dev/null')
    await succeeds(shell, 'echo > /dev/stderr && rm "$(mktemp -p /dev/shm)" && head -c1 /dev/urandom')
    await succeeds(shell, python("import os; os.rename('a/f', 'b/f'); os.link('b/f', 'g'); os.openpty()"))
    assert (machine.root / "g").exists()
    assert machine.notes == []


async def test_nothing_outside_the_workspace_changes(machine, backend):
    (machine.root / "link").symlink_to(machine.home)
    shell = machine.shell(backend)
    for command in ("echo x > ~/notes", "echo x > link/notes", "rm ../home/notes", "touch ~/new"):
        assert "sandbox.writable" in await refused(shell, command)
    await shell.run("ln ~/notes hard; echo x > hard; mv ~/notes moved; truncate -s0 ~/notes")
    assert (machine.home / "notes").read_text() == "old"
    assert not (machine.home / "new").exists()
    assert len(machine.notes) == len(set(machine.notes)) >= 2


async def test_credentials_cannot_be_read_but_the_rest_of_home_can(machine, backend):
    shell = machine.shell(backend)
    for command in ("cat ~/.ssh/id", "cat ~/.netrc", "ln -s ~/.ssh s && cat s/id"):
        assert "hides" in await refused(shell, command)
    assert "KEY" not in (await shell.run("grep -r KEY ~; cat /proc/$PPID/root$HOME/.ssh/id")).output
    assert await succeeds(shell, "cat ~/notes") == "old"


async def test_our_own_folders_stay_closed_even_in_a_writable_one(machine, backend):
    machine.put({"home/.config/other": ""})
    shell = machine.shell(backend, writable=["~", str(machine.state)])
    assert "latchwork's own" in await refused(shell, "echo x > ../state/journal")
    await shell.run(
        "mv ../state ../moved; mv ~/.config ~/moved; echo x > /proc/$PPID/root$PWD/../state/journal"
    )
    await shell.run(
        "for d in ~/.config/agent ~/.cache/agent ../state; do mkdir -p $d; touch $d/planted; done"
    )
    await succeeds(shell, "echo new > ~/notes")
    assert (machine.state / "journal").read_text() == "old"
    assert not list(machine.folder.rglob("planted"))


async def test_writable_opens_a_folder_that_is_missing_or_hidden(machine, backend):
    shell = machine.shell(backend, writable=["~/data/sets", "../home/.ssh", "~/absent.db"])
    assert await succeeds(shell, "touch ~/data/sets/a && cat ~/.ssh/id") == "KEY"
    assert machine.notes == [f"sandbox.writable names {machine.home}/absent.db, which does not exist"]


@needs("cargo")
async def test_caches_are_writable_but_the_programs_beside_them_are_not(machine, backend):
    machine.put({"home/.cargo/bin/tool": "", "home/.local/bin/tool": "", "home/go/bin/tool": ""})
    shell = machine.shell(backend)
    await succeeds(shell, "touch ~/.cargo/registry/a ~/.cache/pip/a")
    for name in (".cargo/bin/tool", ".local/bin/tool", "go/bin/tool", ".cargo/config.toml"):
        await refused(shell, f"echo x > ~/{name}")


async def test_any_program_has_a_cache_but_what_a_shell_loads_from_there_is_closed(machine, backend):
    machine.put({f"home/.cache/{name}": "old" for name in ("known/a", "prompt.zsh", "huggingface/token")})
    shell = machine.shell(backend)
    await succeeds(shell, "echo new > ~/.cache/known/a")
    await succeeds(shell, 'cd "${XDG_CACHE_HOME:-$HOME/.cache}" && mkdir new && cp known/a new/')
    kept = await succeeds(machine.shell(backend), 'cat "${XDG_CACHE_HOME:-$HOME/.cache}/new/a"')
    assert kept == "new\n"
    for command in ("echo x > prompt.zsh", "rm prompt.zsh", "cat huggingface/token"):
        assert (await shell.run(f"cd ~/.cache && {command}")).exit_code
    if backend == "landlock":
        note = await refused(shell, "mkdir -p ~/.cache/fixed/path")
        assert f"{machine.home}/.cache/fixed in sandbox.writable" in note
        shell = machine.shell(backend, writable=["~/.cache/fixed"])
    await succeeds(shell, "mkdir -p ~/.cache/fixed/path")


async def test_runner_temp_takes_files_but_the_jobs_later_steps_are_out_of_reach(
    machine, backend, monkeypatch
):
    closed = ("_runner_file_commands/set_env_1", "step.sh", "latchwork-1/bin/agent")
    machine.put({f"home/_temp/{name}": "old" for name in (*closed, "input")})
    monkeypatch.setenv("RUNNER_TEMP", str(machine.home / "_temp"))
    shell = machine.shell(backend)
    await succeeds(shell, 'cd "$RUNNER_TEMP" && mkdir out && cp input out/ && echo new > input')
    for name in closed:
        await refused(shell, f"echo x >> $RUNNER_TEMP/{name}")


async def test_read_only_leaves_a_workspace_in_the_temp_folder_unchanged(machine, backend):
    shell = machine.shell(backend, mode="read-only", writable=["."])
    edits = ["echo x > code", "sed -i s/old/x/ code", "echo x | tee code", "rm code", "mkdir new"]
    for command in [*edits, python("open('code', 'w')")]:
        assert "--sandbox workspace" in await refused(shell, command)
    await succeeds(shell, 'cat code > "$(mktemp)"')
    assert [(path.name, path.read_text()) for path in machine.root.iterdir()] == [("code", "old")]


async def test_an_ordinary_error_is_not_blamed_on_the_sandbox(machine, backend):
    shell = machine.shell(backend)
    for command in ("./code", "/bin/sh -c ./code", "cat ~/absent", "echo Permission denied; false"):
        result = await shell.run(command)
        assert result.exit_code
        assert "[the sandbox" not in result.output
    assert machine.notes == []


@pytest.mark.parametrize("mode", ["workspace", "off"])
async def test_network_off_cuts_even_a_server_on_this_machine(machine, backend, mode):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = python(f"import socket; socket.create_connection({server.getsockname()})")
        await succeeds(machine.shell(backend, mode=mode), connect)
        offline = machine.shell(backend, mode=mode, network=False)
        assert (await offline.run(connect)).exit_code == 1
    await succeeds(offline, python("import socket; socket.socketpair()"))


async def test_with_the_network_off_only_bubblewrap_has_a_loopback(machine, backend):
    shell = machine.shell(backend, network=False)
    serve = "from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"
    if backend == "bubblewrap":
        await succeeds(shell, python(serve))
    else:
        assert "--network on" in await refused(shell, python(serve))


async def test_the_ssh_agent_is_out_of_reach_but_a_commands_own_socket_is_not(machine, backend, monkeypatch):
    if backend == "landlock" and kernel.landlock_version() < 9:
        pytest.skip(f"{OF_THE_KERNEL}: Landlock version 9")
    monkeypatch.chdir(machine.folder)  # a socket's path must be short
    monkeypatch.setenv("SSH_AUTH_SOCK", str(machine.folder / "agent"))
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        agent.listen()
        connect = "from socket import *; socket(AF_UNIX).connect('../agent')"
        assert (await machine.shell(backend).run(python(connect))).exit_code == 1
        await succeeds(machine.shell(backend, writable=["../agent"]), python(connect))
    own = "from socket import *; s = socket(AF_UNIX); s.bind('s'); s.listen(); socket(AF_UNIX).connect('s')"
    await succeeds(machine.shell(backend), python(own))


async def test_a_command_can_stop_an_earlier_one_but_cannot_signal_us(machine, backend):
    shell = machine.shell(backend)
    pid = await succeeds(shell, "sleep 600 > /dev/null 2>&1 & echo $!")
    await succeeds(shell, f"kill {pid}")
    launchers = [each.native_id for each in threading.enumerate() if each.name.startswith("sandbox")]
    for target in (os.getpid(), *launchers):
        assert (await shell.run(f"kill -0 {target}")).exit_code == 1


async def test_a_timeout_ends_a_confined_daemon(machine, backend):
    shell = machine.shell(backend)
    await succeeds(shell, "setsid sleep 600 > /dev/null 2>&1 &")
    assert (await shell.run("sleep 600", timeout=0.05)).timed_out
    assert shell.busy
    await shell.stop_background()
    assert not shell.busy


async def test_no_outside_process_shows_its_environment_or_memory(machine, backend):
    with subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, env={"PATH": os.defpath, "A_TOKEN": "hush"}
    ) as other:
        shell = machine.shell(backend)
        assert "hush" not in (await shell.run(f"cat /proc/{other.pid}/environ")).output
        opened = f"for f in /proc/{os.getpid()}/task/*/{{mem,environ}}; do true 2>&- < $f && echo $f; done"
        assert (await shell.run(opened)).output == ""


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
async def test_bubblewrap_protects_what_lies_inside_the_workspace(machine, backend):
    subprocess.run(["git", "init", "-q", machine.home], check=True)
    machine.put({"home/ci.toml": ""})
    shell = machine.shell(backend, root=machine.home, protected=[machine.home / "ci.toml"])
    await succeeds(shell, "touch new")
    for name in (".git/hooks/pre-commit", ".git/config", ".config/agent/config.toml", "ci.toml", ".ssh/id"):
        await refused(shell, f"echo x >> {name}")
    assert (await shell.run("mv .git moved")).exit_code == 1
    await succeeds(machine.shell(backend, root=machine.home, writable=[".git/config"]), "git config a.b c")


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
async def test_landlock_says_what_it_cannot_protect_inside_the_workspace(machine, backend):
    with pytest.raises(AgentError, match="inside the workspace") as caught:
        machine.shell(backend, root=machine.home)
    assert caught.value.reason is ExitReason.SANDBOX
    await succeeds(machine.shell(backend, protected=[machine.root / "code"]), "touch new")
    assert machine.notes[0].startswith(f"commands can change {machine.root}/code")


async def test_only_the_weaker_back_end_announces_itself(machine, backend):
    machine.shell(backend)
    notice = machine.opened[0][1].notice
    assert notice is None if backend == "bubblewrap" else "Landlock" in notice


def test_with_no_back_end_the_error_gives_each_reason_and_the_way_on(layout, monkeypatch):
    monkeypatch.setattr(kernel, "landlock_version", lambda: 0)
    layout.put({"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
    (layout.folder / "bin/bwrap").chmod(0o755)
    monkeypatch.setattr(os, "defpath", str(layout.folder / "bin"))
    with pytest.raises(AgentError) as caught:
        open_sandbox(layout.policy())
    assert "bubblewrap: no namespaces" in caught.value.cause
    assert "landlock: the kernel lacks it" in caught.value.cause
    assert "--sandbox off" in caught.value.next_steps[-1]


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
def test_a_blocked_bubblewrap_is_named_with_its_cause(layout, backend, monkeypatch):
    blocked = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    layout.put({"bin/bwrap": blocked, "apparmor": "1\n"})
    (layout.folder / "bin/bwrap").chmod(0o755)
    monkeypatch.setattr("os.defpath", str(layout.folder / "bin"))
    monkeypatch.setattr("latchwork.workspace.sandbox._APPARMOR_SETTING", layout.folder / "apparmor")
    sandbox = open_sandbox(layout.policy(network=False))
    sandbox.close()
    assert all(part in sandbox.notice for part in ("is Landlock", "git hooks", "uid map", "AppArmor"))


only_bubblewrap = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)


@only_bubblewrap
async def test_commands_share_one_sandbox_and_cannot_look_into_its_launcher(machine, backend):
    shell = machine.shell(backend)
    assert await succeeds(shell, "echo $PPID") == await succeeds(shell, "kill $PPID; echo $PPID")
    assert (await shell.run("readlink /proc/$PPID/fd/0 || head -c1 /proc/$PPID/environ")).exit_code
    assert (await succeeds(shell, "ls /proc/self/fd")).split() == ["0", "1", "2", "3"]


@only_bubblewrap
async def test_a_command_that_kills_the_launcher_fails_and_the_next_one_runs(machine, backend):
    shell = machine.shell(backend)
    # It is 126 if the launcher dies before it has named the command's process.
    assert (await shell.run("kill -9 $PPID; exit 0", timeout=60)).exit_code in (126, 137)
    assert await succeeds(shell, "cat code") == "old"


@only_bubblewrap
async def test_a_protected_file_that_is_replaced_from_outside_stays_protected(machine, backend):
    subprocess.run(["git", "init", "-q", machine.root], check=True)
    shell = machine.shell(backend)
    await shell.run("echo up; exec sleep 300", background=True)
    subprocess.run(["git", "config", "user.name", "Test"], cwd=machine.root, check=True)
    await refused(shell, "echo >> .git/config")
    assert shell.busy
