"""`python -m benchmarks.fuzz`: guided by coverage if atheris is installed. Exits 1 on any finding."""

import argparse
import multiprocessing
import os
import random
import sys
import time
import traceback
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec

from benchmarks.fuzz.dice import Dice

TARGETS = {
    **dict.fromkeys(("sse", "whole_streams", "damaged_streams", "errors", "text_calls"), "providers"),
    **dict.fromkeys(("edits", "reports", "hook_reports", "shell_rules"), "workspace"),
    **dict.fromkeys(("cut_journals", "damaged_journals"), "journal"),
    "growth": "growth",
}
_INPUT_BYTES = 96


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=f"of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=20, help="of CPU, for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replay", metavar="HEX", type=bytes.fromhex, help="a finding's input")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if options.replay is not None:
        return load(next(iter(options.targets)))(Dice(options.replay))
    failed = False
    for name in options.targets:  # a process each, as libFuzzer never returns
        process = multiprocessing.Process(target=_fuzz, args=(name, options.seconds, options.seed))
        process.start()
        process.join()
        failed |= process.exitcode != 0
    return int(failed)


def load(name):
    return getattr(import_module(f"benchmarks.fuzz.{TARGETS[name]}"), name)


def _fuzz(name, seconds, seed):
    # Instrumentation would distort the times that `growth` takes.
    atheris = import_module("atheris") if name != "growth" and find_spec("atheris") else None
    if atheris:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it reports every module and every new path
    with atheris.instrument_imports(include=["latchwork"]) if atheris else nullcontext():
        campaign = Campaign(name, seconds)
    if atheris:
        atheris.Setup([name, f"-seed={seed}", f"-max_len={_INPUT_BYTES}", "-len_control=0"], campaign.attempt)
        atheris.Fuzz()
    dice = random.Random(seed)
    while True:
        campaign.attempt(dice.randbytes(_INPUT_BYTES))


class Campaign:
    """Goes on past a finding, and prints the first of each kind."""

    def __init__(self, name, seconds):
        self._name, self._target = name, load(name)
        self._deadline = time.process_time() + seconds
        self._inputs = 0
        self._kinds = set()

    def attempt(self, data):
        self._inputs += 1
        try:
            self._target(Dice(data))
        except Exception as error:
            self._note(error, data)
        if time.process_time() > self._deadline:
            print(f"{self._name}: {self._inputs:,} inputs, {len(self._kinds)} findings", flush=True)
            import_module("benchmarks.fuzz.journal").folder().cleanup()
            os._exit(bool(self._kinds))

    def _note(self, error, data):
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "latchwork" in frame.filename] or frames
        place = f"{ours[-1].filename.rpartition('/')[2]}:{ours[-1].lineno}"
        if (kind := (type(error), place)) not in self._kinds:
            self._kinds.add(kind)
            print(f"{place}: {error!r:.300}\n  {self._name} --replay '{data.hex()}'", flush=True)


if __name__ == "__main__":
    sys.exit(main())
