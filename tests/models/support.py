"""Shared by the tests of the embedded engine and of llama-server."""

import asyncio
import subprocess
import time

from latchwork.core.messages import Request, UserMessage

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = Request("Answer briefly.", (UserMessage("What is the capital of France?"),), max_output_tokens=24)


class Heard:
    def __init__(self):
        self.fragments = []
        self.steps = []
        self.notices = []
        self.speaking = asyncio.Event()

    def text(self, fragment):
        self.fragments.append(fragment)
        self.speaking.set()

    def reasoning(self, fragment):
        pass

    def notice(self, text):
        self.notices.append(text)

    def progress(self, label, done=None, total=None):
        self.steps.append((label, done, total))


def engines(name):
    """The ids of the live engine processes that were started for this model's name."""
    table = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,args="], text=True, errors="replace")
    rows = [row.strip() for row in table.splitlines() if "providers.local.worker" in row]
    return [int(row.split()[0]) for row in rows if row.endswith(f" {name}")]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
