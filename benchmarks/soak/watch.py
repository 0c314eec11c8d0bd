"""Follows one started command to its end, and does things to it at chosen moments."""

import math
import os
import queue
import re
import select
import signal
import time
from collections import Counter
from contextlib import suppress

PATIENCE = 90
_COUNTED_EVENT = re.compile(rb'^{"type":"(attempt_end|set_aside|handover|check)"', re.MULTILINE)


class Watch:
    """A moment is a named event and a delay after it."""

    def __init__(self):
        self.output = {"stdout": b"", "stderr": b""}
        self.closed = set()
        self.signals = set()
        self.pid = 0
        self.first_signal = self.duration = math.inf  # These are in seconds from the start.
        self._waiting = []
        self._due = []
        self._reached = queue.SimpleQueue()
        self._bell = os.eventfd(0)
        self._pipes = {}

    def at(self, event, delay, action):
        self._waiting.append((event, delay, action))

    def reached(self, event):
        """Safe to call from any thread."""
        self._reached.put(event)
        os.eventfd_write(self._bell, 1)

    def send(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._process, number)
            self.signals.add(number)
            self.first_signal = min(self.first_signal, time.monotonic() - self._started)

    def stop_reading(self, name):
        if name in self._pipes:
            self.closed.add(name)
            os.close(self._pipes.pop(name))

    def follow(self, pid, stdout, stderr):
        """Returns whether it ended, and let go of its output, in time. If not, it is killed."""
        self.pid, self._process, self._started = pid, os.pidfd_open(pid), time.monotonic()
        self._pipes = {"stdout": stdout, "stderr": stderr}
        deadline, running = self._started + PATIENCE, [self._process]
        self.reached("start")
        while (running or self._pipes) and (now := time.monotonic()) < deadline:
            wake = min([deadline, *(when for when, _ in self._due)])
            ready = select.select([self._bell, *running, *self._pipes.values()], [], [], max(0, wake - now))[
                0
            ]
            running = [each for each in running if each not in ready]
            self._read(ready)
            if running:
                self._act()
        self.duration = time.monotonic() - self._started
        in_time = not (running or self._pipes)
        if running:
            self.send(signal.SIGKILL)
        for descriptor in (self._process, *self._pipes.values()):
            os.close(descriptor)
        return in_time

    def close(self):
        os.close(self._bell)

    def _read(self, ready):
        if self._bell in ready:
            os.eventfd_read(self._bell)
        for name, pipe in list(self._pipes.items()):
            if pipe not in ready:
                continue
            self.output[name] += (data := os.read(pipe, 1 << 16))
            if not data:
                os.close(self._pipes.pop(name))
            elif name == "stderr" and (b"AGENT_RESULT" in data or b"AGENT_BATCH" in data):
                self.reached("last line")
            elif name == "stdout":
                for kind, count in Counter(_COUNTED_EVENT.findall(self.output[name])).items():
                    for number in range(1, count + 1):
                        self.reached(f"{kind.decode()} {number}")

    def _act(self):
        while not self._reached.empty():
            event = self._reached.get()
            self._due += [(time.monotonic() + delay, act) for on, delay, act in self._waiting if on == event]
            self._waiting = [each for each in self._waiting if each[0] != event]
        for entry in sorted(self._due, key=lambda entry: entry[0]):
            if entry[0] <= time.monotonic():
                self._due.remove(entry)
                entry[1]()
