import gc
import signal
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 150_000


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # answered before any library is loaded
        from latchwork import __version__

        sys.stdout.write(f"latchwork {__version__}\n")
        return
    if sys.platform == "win32":
        sys.stderr.write("error[AGENT_E_USAGE]: latchwork runs on Linux and macOS; on Windows, use WSL\n")
        sys.exit(2)
    # Held back until there is a handler, so that even the earliest signal gets its result.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGINT, signal.SIGTERM})
    # Imports make many objects and no garbage, so collecting as often as usual only slows the start.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from latchwork.cli.boundary import run_command_line

    exit_code = run_command_line(sys.argv[1:])
    gc.freeze()  # nor need the interpreter go through them all on its way out
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
