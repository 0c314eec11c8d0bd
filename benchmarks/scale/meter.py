"""`meter.py LOG CAP COMMAND...` runs a command under a cap on memory, and adds what it used to the log.

A process of its own, because a child's peak memory starts from that of its parent.
"""

import os
import resource
import sys

if __name__ == "__main__":
    log, cap, *command = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
    _, status, used = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{used.ru_utime + used.ru_stime} {peak}\n".encode())
    sys.exit(os.waitstatus_to_exitcode(status))
