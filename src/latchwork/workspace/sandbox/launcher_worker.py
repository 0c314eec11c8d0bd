"""Start commands from inside a sandbox. This runs as a script, with nothing but the standard library.

Each request on stdin carries two descriptors: a socket, and the pipe for the command's output. The socket
brings the command, and takes back its process id (or a negative error number) and later its exit code.
"""

import ctypes
import errno
import marshal
import os
import signal
import socket
import threading
from contextlib import suppress

_PR_SET_DUMPABLE, _PR_SET_NAME = 4, 15


def _start(connection: socket.socket, output: int) -> int:
    with connection.makefile("rb") as request:
        argv, cwd, environment = marshal.loads(request.read())
    streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    try:
        os.chdir(cwd)
        return os.posix_spawn(
            argv[0],
            argv,
            environment,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0), *streams],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
        )
    except OSError as error:
        return -(error.errno or errno.EINVAL)
    except ValueError:
        return -errno.EINVAL


def _report(connection: socket.socket, pid: int) -> None:
    with connection, suppress(OSError):
        connection.sendall(b"%d\n" % pid)
        if pid > 0:
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve() -> None:
    prctl = ctypes.CDLL(None).prctl
    # A command that could trace this process could forge the check's exit code.
    prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    # With these, `pkill python` leaves this process alone.
    prctl(_PR_SET_NAME, b"launcher", 0, 0, 0)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        connection = socket.socket(fileno=descriptors[0])
        pid = _start(connection, descriptors[1])
        os.close(descriptors[1])
        threading.Thread(target=_report, args=(connection, pid)).start()


if __name__ == "__main__":
    _serve()
