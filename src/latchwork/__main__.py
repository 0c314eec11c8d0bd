import gc
import signal
import sys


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
    from latchwork import collector

    collector.hold_back()
    from latchwork.cli.boundary import run_command_line

    exit_code = run_command_line(sys.argv[1:])
    gc.freeze()  # or the interpreter would go through every object on its way out
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
