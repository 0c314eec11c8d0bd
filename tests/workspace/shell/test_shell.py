import asyncio
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from latchwork.workspace.shell import command as output
from latchwork.workspace.shell import processes
from latchwork.workspace.shell.environment import user_environment
from latchwork.workspace.shell.shell import Shell
from tests.support.programs import needs

pytestmark = [pytest.mark.anyio, needs("bash", "ps")]
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# Prints its pid once it has left the process group and let go of the pipe.
DAEMON = f"""{sys.executable} -Sc '
import os, time
ready, tell = os.pipe()
if pid := os.fork():
    os.close(tell), os.read(ready, 1), print(pid)
else:
    os.setsid(), os.closerange(0, 64), time.sleep(600)
'"""


@pytest.fixture
async def shell(tmp_path, tmp_path_factory):
    shell = Shell(tmp_path, tmp_path_factory.mktemp("scratch"), output_limit=2000)
    yield shell
    await shell.aclose()


def alive(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids.split())], capture_output=True)
    assert not states.stderr
    return any(not state.startswith(b"Z") for state in states.stdout.split())


async def started(shell, command):
    """The task that runs a command, and its first output."""
    chunks = asyncio.Queue()
    task = asyncio.create_task(shell.run(command, on_output=chunks.put_nowait))
    return task, (await chunks.get()).decode()


async def test_a_command_gives_its_status_and_both_streams_in_order(shell):
    result = await shell.run("pwd; echo $WORD >&2; [[ 1 ]] && echo bash; exit 3", env={"WORD": "two"})
    assert (result.exit_code, result.output) == (3, f"{shell.root}\ntwo\nbash\n")
    assert not (result.timed_out or result.log or result.left_running or shell.busy)


async def test_a_fatal_signal_is_reported_as_shells_do(shell):
    assert (await shell.run("kill -9 $$")).exit_code == 137


async def test_no_descriptor_leaks(shell):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    for command in ("true", "seq 5000", "\0", "sleep 600 &"):
        await shell.run(command)
    await shell.stop_background()
    assert len(os.listdir("/dev/fd")) == before  # noqa: PTH208


@pytest.mark.parametrize("child", ["sleep 600", "while :; do echo .; sleep 0.01; done", "yes ."])
async def test_the_call_returns_with_the_shell_and_children_live_until_stopped(shell, child):
    result = await shell.run(f"echo ok; {child} & echo $! > pid")
    pid = (shell.root / "pid").read_text()
    assert (result.exit_code, result.left_running) == (0, True)
    assert result.output.startswith("ok\n")
    assert shell.busy and alive(pid)
    await shell.stop_background()
    assert not shell.busy and not alive(pid)
    assert (await shell.run("echo again")).output == "again\n"


async def test_reads_of_stdin_or_the_terminal_end_at_once(shell):
    result = await shell.run("cat; read line < /dev/tty", timeout=20)
    assert result.exit_code == 1
    assert "/dev/tty" in result.output


@needs("git")
async def test_no_pager_or_editor_starts(shell):
    settings = (
        "-c user.name=n -c user.email=n@example.com -c core.pager='sleep 600' -c core.editor='sleep 600;'"
    )
    git = f"git {settings} --paginate"
    log = await shell.run(f"git init -q; {git} commit --allow-empty -qm first; {git} log", timeout=20)
    assert log.exit_code == 0 and "first" in log.output
    commit = await shell.run(f"{git} commit --allow-empty", timeout=20)
    assert commit.exit_code == 1 and "empty commit message" in commit.output


async def test_no_rc_file_is_read(tmp_path):
    (tmp_path / ".bashrc").write_text("echo rc")
    environ = {"HOME": str(tmp_path), "BASH_ENV": str(tmp_path / ".bashrc"), "SSH_CLIENT": "x"}
    shell = Shell(tmp_path, tmp_path, environment=user_environment(tmp_path, environ))
    assert (await shell.run("echo only")).output == "only\n"


@pytest.mark.parametrize("prelude", ["", "trap '' TERM;"])
async def test_a_timeout_ends_every_process_and_keeps_the_output(shell, prelude):
    result = await shell.run(f"{prelude} sleep 600 & echo $$ $!; sleep 600", timeout=0.5)
    assert (result.timed_out, result.exit_code, result.left_running) == (True, None, False)
    assert not alive(result.output.splitlines()[0]) and not shell.busy


async def test_cancellation_lets_a_command_tidy_up_and_spares_earlier_servers(shell):
    server = (await shell.run("sleep 600 & echo $!")).output
    task, pids = await started(shell, "trap 'touch tidied' TERM; sleep 600 & echo $$ $!; wait")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not alive(pids) and alive(server)
    assert (shell.root / "tidied").exists()


async def test_closing_kills_stubborn_processes_even_if_it_is_cancelled(shell):
    pid = (await shell.run("trap '' TERM; sleep 600 & echo $!")).output
    closing = asyncio.create_task(shell.aclose())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    assert not alive(pid)


async def test_closing_ends_a_command_that_is_still_awaited(shell):
    task, _ = await started(shell, "echo up; sleep 600")
    await shell.aclose()
    assert (await task).exit_code == 143


async def test_a_failing_listener_ends_the_command_and_is_raised(shell):
    def listener(chunk):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await shell.run("echo up; sleep 600", on_output=listener)
    assert not shell.busy


@pytest.mark.parametrize("prefix", ["", pytest.param("env -i", marks=linux)])
async def test_daemons_are_found_and_ended_but_nobody_elses_process(shell, prefix):
    other = Shell(shell.root, shell.scratch)
    sibling = subprocess.Popen(["sleep", "600"])
    try:
        theirs = (await other.run(DAEMON)).output
        assert not shell.busy
        # The second mark is put on from outside, so wait for it.
        wait = "until [ $(ulimit -x) != unlimited ]; do :; done;" if prefix else ""
        ours = (await shell.run(f"{wait} {prefix} {DAEMON}")).output
        assert shell.busy and alive(ours)
        await shell.aclose()
        assert not alive(ours)
        assert alive(theirs) and sibling.poll() is None
    finally:
        await other.aclose()
        sibling.kill()
        sibling.wait()


CRASH = """
import asyncio, os, pathlib, sys
from latchwork.workspace.shell.shell import Shell
async def main(folder):
    shell = Shell(pathlib.Path(folder), pathlib.Path(folder), marker=folder)
    print((await shell.run("sleep 600 & echo $!")).output, flush=True)
    os.kill(os.getpid(), 9)
asyncio.run(main(sys.argv[1]))
"""


async def test_a_later_run_ends_what_a_killed_one_left(shell, tmp_path):
    unrelated = (await shell.run("sleep 600 & echo $!")).output
    pid = subprocess.run([sys.executable, "-c", CRASH, tmp_path], capture_output=True, text=True).stdout
    assert await processes.end_survivors("") == await processes.end_survivors(f"{tmp_path}x") == 0
    assert await processes.end_survivors(str(tmp_path)) == 1
    assert not alive(pid) and alive(unrelated)


async def test_repeated_cancellation_still_kills_a_process_that_ignores_term():
    script = "trap '' TERM; echo; exec sleep 600"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()

        def finder():
            return {process.pid} if process.poll() is None else set()

        task = asyncio.create_task(processes.terminate(finder))
        while not task.done():
            await asyncio.sleep(0)
            task.cancel()
        killed = process.poll()
        process.kill()
    assert task.cancelled() and killed == -9


async def test_a_background_command_goes_on_writing_to_its_log(shell):
    await shell.run("mkfifo go done")
    server = "echo up; read < go; seq 100000; echo > done; sleep 600"
    result = await shell.run(server, background=True, timeout=0.01)
    assert (result.exit_code, result.output, result.left_running) == (None, "up\n", True)
    await shell.run("echo > go; read < done", timeout=20)
    await shell.stop_background()
    assert result.log.read_text().split() == ["up", *map(str, range(1, 100001))]


async def test_a_background_command_that_fails_at_once_says_so(shell):
    result = await shell.run("echo port taken; exit 2", background=True)
    assert (result.exit_code, result.output, result.left_running) == (2, "port taken\n", False)


async def test_past_the_limit_a_background_command_waits_for_another_to_end(shell, monkeypatch):
    monkeypatch.setattr("latchwork.workspace.shell.shell.MAX_BACKGROUND", 1)
    first = await shell.run("echo $$; exec sleep 600", background=True)

    refused = await shell.run("touch started", background=True)
    assert "not run" in refused.output and not (shell.root / "started").exists()

    await shell.run(f"pid={first.output.strip()}; kill $pid; while kill -0 $pid; do :; done", timeout=20)
    assert (await shell.run("touch started", background=True)).exit_code == 0


async def test_long_output_keeps_both_ends_and_all_of_it_in_a_log(shell):
    chunks = []
    result = await shell.run("seq 20000", on_output=chunks.append)
    assert result.output.startswith("1\n2\n") and result.output.endswith("19999\n20000\n")
    assert f"bytes cut; full output in {result.log}]" in result.output
    assert len(result.output) <= shell.output_limit
    assert result.log.read_text().split() == [str(number) for number in range(1, 20001)]
    assert result.log.read_bytes() == b"".join(chunks)


@pytest.mark.parametrize("flood", ["yes | head -c 100000000", "head -c 50000000 /dev/zero | tr '\\0' x"])
async def test_a_flood_takes_bounded_memory_and_disk(shell, flood):
    tracemalloc.start()
    try:
        result = await shell.run(f"printf START; {flood}; printf END")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000
    assert result.output.startswith("START") and result.output.endswith("END")
    assert "bytes cut; first 16 MiB in" in result.output and len(result.output) <= shell.output_limit
    assert result.log.stat().st_size < output.LOG_LIMIT + 3000
    assert result.log.read_bytes().endswith(b"END")
    result.log.unlink()


async def test_an_endless_flood_does_not_starve_the_timeout(shell):
    assert (await shell.run("yes", timeout=0.1)).timed_out


async def test_a_log_that_cannot_be_written_costs_only_the_log(shell):
    shell.scratch.rmdir()
    result = await shell.run("seq 20000")
    assert (result.exit_code, result.log) == (0, None)
    assert "bytes cut]" in result.output


async def test_output_is_made_safe(shell):
    result = await shell.run(r"printf 'a\xff\x00\e[31mb\xe2\x82'")
    assert result.output == "a\ufffdb\ufffd"


@pytest.mark.parametrize(
    ("command", "cause"),
    [("echo \0", "NUL"), ("echo " + "x" * 3_000_000, "too long"), ("echo \ud800", "Unicode")],
    ids=["nul", "long", "surrogate"],
)
async def test_a_command_that_cannot_start_says_why(shell, command, cause):
    result = await shell.run(command)
    assert result.exit_code == 126 and cause in result.output


async def test_a_workspace_that_was_deleted_is_named(shell):
    shell.root.rmdir()
    result = await shell.run("true")
    assert result.exit_code == 126 and str(shell.root) in result.output


@linux
def test_a_daemon_that_starts_during_the_search_for_processes_is_found(monkeypatch):
    mark = processes.new_mark("forks late")
    command = ["sh", "-c", f"read _; {DAEMON}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    daemons, glob = [], Path.glob
    with subprocess.Popen(command, env=processes.marked(os.environ, mark), **pipes) as parent:

        def list_and_then_fork(*arguments):
            listed = list(glob(*arguments))
            if not daemons:
                daemons.append(int(parent.communicate(b"\n")[0]))
            return listed

        monkeypatch.setattr(Path, "glob", list_and_then_fork)
        try:
            assert processes.find({mark}) == {*daemons}
        finally:
            os.kill(daemons[0], signal.SIGKILL)
