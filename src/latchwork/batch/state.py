"""What a batch's folder says about its targets, and which of them are still to run."""

import os
from collections.abc import Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from latchwork.batch.folder import FORMAT, REPORT, RESULTS, BatchFolder, Ending, damaged, ending_of
from latchwork.batch.pool import MoneyPool, Record
from latchwork.batch.targets import Target, digest
from latchwork.core.errors import AgentError, ExitReason
from latchwork.session.journal import RECORD_ERRORS

TargetStatus = Literal["completed", "failed", "pending"]


@dataclass(frozen=True)
class Tally:
    """The figures of a whole batch, over all its starts. A target that has not ended is pending."""

    targets: int = 0
    completed: int = 0
    failed: int = 0
    pending: int = 0
    tokens: int = 0
    cost_usd: float | None = None


class BatchState:
    """The listed targets by name, with their endings and the money, as the folder has them."""

    def __init__(self, folder: BatchFolder) -> None:
        self.folder = folder
        self.id = os.urandom(8).hex()
        self.pool = MoneyPool(folder.save)
        self.targets: dict[str, Target] = {}
        self.endings: dict[str, Ending] = {}
        self._names: dict[str, str] = {}  # The keys are those of the targets.
        # By name, the digest of the job that a target was last given, and the demands of that start.
        self._jobs: dict[str, tuple[str, frozenset[str]]] = {}
        self._demands: frozenset[str] = frozenset()
        self._unsaved: list[Record] = []
        try:
            for record in folder.records():
                self._apply(record)
            self.endings = {row["name"]: ending_of(row) for row in folder.rows()}
        except RECORD_ERRORS:
            raise damaged(folder.root, "in its ledger or its results") from None

    def enrol(
        self,
        targets: Sequence[Target],
        job: Sequence[object],
        cap: Decimal | None,
        demands: Set[str] = frozenset(),
    ) -> None:
        """Name the listed targets. `job` is what they all are asked, and without `cap` the last one stays."""
        cap = cap or self.pool.cap
        self._add(type="start", format=FORMAT, id=self.id, cap=cap and str(cap), demands=sorted(demands))
        taken = {name.lower() for name in (*self._names.values(), RESULTS, REPORT)}
        # The names that the list gives come first, so that no other target takes one.
        for target in sorted(targets, key=lambda target: target.given_name is None):
            name = self._names.get(target.key) or _free_name(target, taken)
            taken.add(name.lower())
            asked = digest(target.prompt, target.verify, *job)
            last_asked, last_demands = self._jobs.get(name, (None, frozenset()))
            if last_asked and self.status(name) == "completed":
                if last_asked != asked or not demands <= last_demands:
                    what = (
                        "with another prompt or check" if last_asked != asked else "when less was asked of it"
                    )
                    cause = f"{name} has completed in {self.folder.root} {what}"
                    raise AgentError(
                        ExitReason.USAGE, cause, ["give each job a folder of its own with --out"]
                    )
            elif (last_asked, last_demands) != (asked, demands):
                self._add(type="target", key=target.key, name=name, job=asked)
        self.targets = {self._names[target.key]: target for target in targets}

    def save(self) -> None:
        """Record what `enrol` decided, and charge the leases that a crash left open."""
        self.folder.save(*self._unsaved)
        self._unsaved = []
        self.pool.abandon()

    def end(self, name: str, result: Record) -> Record:
        """Record a target's result, and return it as its row."""
        row = {**result, "target": self.targets[name].repo, "name": name}
        self.folder.add_row(row)
        self.endings[name] = ending_of(row)
        return row

    def status(self, name: str) -> TargetStatus:
        ending = self.endings.get(name)
        if ending is None or not ending.is_final:
            return "pending"
        return "failed" if ending.code else "completed"

    def to_run(self, *, retry_failed: bool) -> list[str]:
        """Return the names of the targets to run, in order."""
        wanted = ("pending", "failed") if retry_failed else ("pending",)
        names = [name for name in self.targets if self.status(name) in wanted]
        # A target whose own config names a provider without a key must not stop every start.
        return sorted(names, key=lambda name: self.endings.get(name, ("",))[0] == ExitReason.AUTH.code)

    def session_id(self, name: str) -> str:
        """Return the id of the target's session, which is the same on every start and every machine."""
        return f"{name[:40]}-{digest(self.id, name)[:8]}"

    def tally(self) -> Tally:
        statuses = [self.status(name) for name in self.targets]
        total = self.pool.total
        cost = float(total.cost) if total.cost is not None and total.tokens else None
        completed, failed = statuses.count("completed"), statuses.count("failed")
        return Tally(len(statuses), completed, failed, len(statuses) - completed - failed, total.tokens, cost)

    def _add(self, **record: object) -> None:
        self._unsaved.append(record)
        self._apply(record)

    def _apply(self, record: Record) -> None:
        if record["type"] == "start":
            if record["format"] > FORMAT:
                cause = f"{self.folder.root} was written by a newer version"
                raise AgentError(ExitReason.SESSION, cause, ["upgrade latchwork"])
            self.id = record["id"]
            self.pool.cap = record["cap"] and Decimal(record["cap"])
            self._demands = frozenset(record.get("demands", ()))
        elif record["type"] == "target":
            self._names[record["key"]] = record["name"]
            self._jobs[record["name"]] = record["job"], self._demands
        else:
            self.pool.apply(record)


def _free_name(target: Target, taken: set[str]) -> str:
    for name in target.names():
        if name.lower() not in taken:
            return name
    cause = f"line {target.line}: the name {target.given_name} is taken in this batch's folder"
    raise AgentError(ExitReason.USAGE, cause, ["give the target another `name`"])
