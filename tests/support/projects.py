"""A tiny project with a red test, and the steps that mend it."""

import sys

from tests.support.server import call

BROKEN = "def add(a, b):\n    return a - b\n"
MENDED = "def add(a, b):\n    return a + b\n"
TEST = """\
import unittest

from calc import add


class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
RED = {"calc.py": BROKEN, "test_calc.py": TEST}
GREEN = {"calc.py": MENDED, "test_calc.py": TEST}
UNITTEST = f"{sys.executable} -m unittest"
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")


def write(path, content="text\n"):
    return call("write_file", path=path, content=content)


def shell(command, **more):
    return call("run_command", command=command, **more)
