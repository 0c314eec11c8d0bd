"""Write a batch's report.html."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from latchwork.batch.folder import REPORT
from latchwork.batch.pool import Record
from latchwork.batch.state import BatchState
from latchwork.export.rendering import FileDiff, file_diffs, html_page
from latchwork.export.validating import PATCH
from latchwork.runtime.secrets import masker_for
from latchwork.session.store import imported_patches
from latchwork.utils.atomic import replacing
from latchwork.utils.format import format_cost, format_usd

# A browser must be able to open the page, whatever the number of targets.
_DIFF_BYTES_IN_ALL = 16 * 2**20
_DIFF_BYTES_EACH = 64 * 2**10


@dataclass(frozen=True)
class ReportRow:
    result: Record
    status: str
    cost: str
    files: list[FileDiff]
    is_cut: bool


def write_report(state: BatchState, prompt: str) -> None:
    """Write the page from the folder's results, one row at a time."""
    endings: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for row in _listed_rows(state):
        title = row["error"]["title"] if row["error"] else f"evidence: {row['evidence']}"
        endings[row["code"] or "completed", title].append(row["name"])
    not_run = [name for name in state.targets if name not in state.endings]
    tally, cap = state.tally(), state.pool.cap
    page = html_page(
        "batch.html.jinja",
        prompt=masker_for().mask(prompt),
        tally=tally,
        cost="no price" if tally.cost_usd is None else f"${format_cost(tally.cost_usd)}",
        cap=cap and format_usd(cap),
        endings=sorted(endings.items(), key=lambda item: (item[0][0] == "completed", -len(item[1]))),
        not_run=not_run,
        rows=_rows(state),
    )
    with (
        state.folder.coded_errors(),
        replacing(state.folder.root / REPORT) as draft,
        draft.open("w", encoding="utf-8", errors="replace") as file,
    ):
        file.writelines(page)


def _listed_rows(state: BatchState) -> Iterator[Record]:
    return (row for row in state.folder.rows() if row["name"] in state.targets)


def _rows(state: BatchState) -> Iterator[ReportRow]:
    """Yield the rows, those that need a look first."""
    limit = min(_DIFF_BYTES_EACH, _DIFF_BYTES_IN_ALL // max(len(state.endings), 1))
    mask = masker_for().mask
    for status in ("failed", "pending", "completed"):
        for row in _listed_rows(state):
            name = row["name"]
            if state.status(name) != status:
                continue
            account, export, patch = state.pool.accounts[name], state.folder.root / name, b""
            for path in (*imported_patches(export), export / PATCH):
                with suppress(OSError), path.open("rb") as file:
                    patch += file.read(limit + 1 - len(patch))
            is_cut = len(patch) > limit
            if is_cut:
                patch = patch[: patch.rfind(b"\n") + 1]  # Half a line could show half a secret.
            is_priced = account.cost is not None and account.tokens
            cost = f"${format_cost(float(account.cost or 0))}" if is_priced else f"{account.tokens:,} tokens"
            yield ReportRow(row, status, cost, list(file_diffs(mask(patch.decode(errors="replace")))), is_cut)
