"""`agent sessions`, `show`, `export` and `validate`."""

import asyncio
import json
import re
import time
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from latchwork.cli import safe
from latchwork.cli.invocation import Invocation
from latchwork.cli.lines import note, say
from latchwork.cli.transcript import transcript
from latchwork.errors import AgentError, Ending
from latchwork.export.importing import exported_folder
from latchwork.export.outcome import read_outcome
from latchwork.export.validating import validate
from latchwork.session.journal import read_journal
from latchwork.session.listing import Summary, summarize
from latchwork.session.records import to_json
from latchwork.session.store import Store, is_live, open_store, workspace_of
from latchwork.text import clean
from latchwork.wording import counted, elapsed, format_cost, listed, shortened

_DAYS = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?)d?")
_DAY_SECONDS = 86400


def list_sessions(
    invocation: Invocation, workspace: Path, everywhere: bool, prune: str | None, as_json: bool
) -> None:
    store = open_store()
    if prune is not None:
        _prune(invocation, store, None if everywhere else workspace, prune, as_json)
        return
    # One too damaged to name its workspace may be this one's.
    here = (clean(str(workspace)), None)
    found = [summarize(each) for each in store.newest_first() if everywhere or workspace_of(each) in here]
    if as_json:
        _print_json(invocation, [_as_json(summary) for summary in found])
    elif found:
        invocation.stdout.write(_table([_row(summary, everywhere) for summary in found]))
    else:
        note(invocation, "there are no sessions" if everywhere else f"no session has run in {workspace}")


def show_session(invocation: Invocation, reference: str, workspace: Path, as_json: bool) -> None:
    store = open_store()
    if folder := exported_folder(reference, store):
        running = validate(folder).manifest.running
    else:
        running = is_live(folder := store.find(reference, workspace))
    if as_json:
        _show_json(invocation, folder, running)
        return
    for line in transcript(folder, running):
        invocation.stdout.write(line + "\n")


def export_session(invocation: Invocation, reference: str, workspace: Path, folder: Path) -> None:
    from latchwork.export.record import exported_source, stored_source
    from latchwork.export.writing import write_export

    store = open_store()
    if exported := exported_folder(reference, store):
        source = exported_source(exported)
    else:
        source = asyncio.run(stored_source(store.find(reference, workspace), store, workspace, folder))
    written = write_export(source, folder)
    say(invocation, f"Exported session {written.session} to {folder}: {', '.join(written.sha256)}")
    for line in written.notes:
        note(invocation, line)


def validate_export(invocation: Invocation, folder: Path, as_json: bool) -> None:
    exported = validate(folder)
    manifest, outcome = exported.manifest, exported.outcome
    status, requests = outcome.result(manifest.running).status, len(outcome.accounts.charges)
    if as_json:
        counts = {"files": list(manifest.sha256), "records": outcome.records, "requests": requests}
        _print_json(invocation, {"valid": True, "session": manifest.session, "status": status, **counts})
        return
    sizes = {"file": len(manifest.sha256), "record": outcome.records, "request": requests}
    checked = ", ".join(counted(number, noun) for noun, number in sizes.items())
    say(invocation, f"Valid: {folder} holds session {manifest.session} ({status}); {checked}")


def _prune(invocation: Invocation, store: Store, workspace: Path | None, days: str, as_json: bool) -> None:
    from latchwork.session.pruning import prune

    if not (number := _DAYS.fullmatch(days.strip())):
        raise AgentError(Ending.USAGE, f"--prune takes a number of days, such as 30, not {days!r}")
    pruned = prune(store, store.newest_first(workspace), time.time() - float(number[1]) * _DAY_SECONDS)
    if as_json:
        _print_json(invocation, asdict(pruned))
        return
    snapshots = f", and the snapshots of {counted(pruned.snapshot_stores, 'workspace')}"
    deleted = counted(len(pruned.sessions), "session")
    say(invocation, f"Deleted {deleted}{snapshots if pruned.snapshot_stores else ''}.")
    if pruned.in_use:
        note(invocation, f"kept, as they are running: {listed(pruned.in_use)}")


def _show_json(invocation: Invocation, folder: Path, running: bool) -> None:
    """Read twice, so that damage is found before the object is begun and no journal is held in memory."""
    outcome, write = read_outcome(folder), invocation.stdout.write
    result, results = to_json(outcome.result(running)), ",".join(map(to_json, outcome.results))
    head = f'"session":{json.dumps(outcome.session)},"result":{result},"results":[{results}]'
    write(safe.inert_json(f'{{{head},"events":['))
    for index, entry in enumerate(islice(read_journal(folder), outcome.records)):
        write(("," if index else "") + safe.inert_json(to_json(entry.event, time=entry.time)))
    write("]}\n")


def _as_json(summary: Summary) -> dict[str, object]:
    goal = {"state": summary.goal_state, "objective": summary.objective, **vars(summary.goal_effort)}
    return {
        "session": summary.session,
        "workspace": summary.workspace,
        "updated": datetime.fromtimestamp(summary.updated, UTC).isoformat(timespec="seconds"),
        "mode": summary.mode,
        "status": summary.status,
        "code": summary.code,
        "problem": summary.problem,
        **vars(summary.effort),
        "cost_usd": None if summary.cost is None else float(summary.cost),
        "goal": goal if summary.goal_state else None,
        "prompt": summary.prompt,
    }


def _row(summary: Summary, with_workspace: bool) -> dict[str, str]:
    effort = summary.goal_effort if summary.mode == "goal" else summary.effort
    return {
        "SESSION": summary.session,
        "UPDATED": time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.updated)),
        "MODE": summary.mode or "",
        "ENDING": summary.code.removeprefix("AGENT_E_") if summary.code else summary.status,
        "GOAL": summary.goal_state or "",
        "TURNS": f"{effort.turns:,}",
        "TOKENS": f"{effort.tokens:,}",
        "TIME": elapsed(effort.active_s),
        "COST": "" if summary.cost is None else f"${format_cost(float(summary.cost))}",
        "WORKSPACE": (summary.workspace or "") if with_workspace else "",
        "PROMPT": summary.problem or shortened(summary.prompt, 50),
    }


def _table(rows: list[dict[str, str]]) -> str:
    """Columns with nothing in them are left out."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [columns, *([safe.one_line(row[name]) or "-" for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in cells)


def _print_json(invocation: Invocation, value: object) -> None:
    invocation.stdout.write(safe.inert_json(json.dumps(value, ensure_ascii=False)) + "\n")
