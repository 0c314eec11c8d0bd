"""The entry point of the `agent` command."""

import os
import sys


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # This is answered before any library is loaded.
        from latchwork import __version__

        sys.stdout.write(f"latchwork {__version__}\n")
        return
    if sys.platform == "win32":
        sys.stderr.write("error[AGENT_E_USAGE]: latchwork runs on Linux and macOS; on Windows, use WSL\n")
        sys.exit(2)
    _search_project_paths_last()
    import gc
    import signal

    # Signals are blocked until there is a handler, so that even the earliest one gets its result.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGINT, signal.SIGTERM})
    from latchwork.cli.process import speed_up_start

    speed_up_start()
    from latchwork.cli.main import run_command_line

    exit_code = run_command_line(sys.argv[1:])
    gc.freeze()  # Otherwise the interpreter would go through every object on its way out.
    sys.exit(exit_code)


def _search_project_paths_last() -> None:
    """Move PYTHONPATH and the current folder to the end of the import path.

    They are meant for the user's project, whose `calendar.py` must not replace the one that we import.
    They are not removed, because some installations find our dependencies through them.
    """
    entries = [os.curdir, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    try:
        project_paths = {os.path.abspath(entry) for entry in entries}  # noqa: PTH100
    except FileNotFoundError:  # The current folder was deleted.
        return
    sys.path.sort(key=lambda entry: entry in project_paths)


if __name__ == "__main__":
    main()
