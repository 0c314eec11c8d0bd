"""`agent sessions`, `show`, `export` and `validate`."""

import json
import re
import time
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from latchwork.cli.output.events import transcript
from latchwork.cli.output.printing import (
    print_json,
    print_line,
    print_note,
    print_table,
    sanitize_json,
)
from latchwork.cli.process import CliContext
from latchwork.core.errors import AgentError, ExitReason
from latchwork.export.importing import exported_folder
from latchwork.export.outcome import read_outcome
from latchwork.export.validating import validate
from latchwork.session.journal import read_journal, to_json
from latchwork.session.listing import SessionSummary, prune, summarize
from latchwork.session.read_only import readable_stores, store_to_read, with_writable_snapshots
from latchwork.session.store import Store, is_live, open_store, workspace_of
from latchwork.utils.format import format_cost, format_elapsed, join_limited, pluralize, truncate_line
from latchwork.utils.text import clean

_DAYS = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?)d?")
_DAY_SECONDS = 86400


def list_sessions(
    context: CliContext, workspace: Path, everywhere: bool, prune_days: str | None, as_json: bool
) -> None:
    """Print the sessions of this workspace or of all, or with `prune_days` delete the old ones."""
    if prune_days is not None:
        _prune(context, open_store(), None if everywhere else workspace, prune_days, as_json)
        return
    # A session that is too damaged to name its workspace may belong to this one.
    listed = (clean(str(workspace)), None)
    summaries = [
        summarize(folder)
        for store in readable_stores()
        for folder in store.newest_first()
        if everywhere or workspace_of(folder) in listed
    ]
    if as_json:
        print_json(context.stdout, [_summary_document(summary) for summary in summaries])
    elif summaries:
        _print_summaries(context, [_summary_row(summary, everywhere) for summary in summaries])
    else:
        print_note(
            context.stderr, "there are no sessions" if everywhere else f"no session has run in {workspace}"
        )


def show_session(context: CliContext, reference: str, workspace: Path, as_json: bool) -> None:
    """Print the transcript of a stored or exported session."""
    store = store_to_read(reference, workspace)
    if folder := exported_folder(reference, store):
        running = validate(folder).manifest.running
    else:
        folder = store.find(reference, workspace)
        running = is_live(folder)
    if as_json:
        _show_json(context, folder, running)
        return
    for line in transcript(folder, running):
        context.stdout.write_line(line)


def export_session(context: CliContext, reference: str, workspace: Path, folder: Path) -> None:
    """Export a stored or exported session to `folder`."""
    from latchwork.cli.commands.changes import note_if_set_aside
    from latchwork.cli.stoppable import run_stoppable
    from latchwork.export.writing import source_from_export, source_from_store, write_export

    store = store_to_read(reference, workspace)
    if exported := exported_folder(reference, store):
        source = source_from_export(exported)
    else:
        stored = store.find(reference, workspace)
        note_if_set_aside(context, stored)
        with with_writable_snapshots(store, stored) as store:
            source = run_stoppable(context, partial(source_from_store, stored, store, workspace, folder))
    manifest = write_export(source, folder)
    print_line(
        context.stdout, f"Exported session {manifest.session} to {folder}: {', '.join(manifest.sha256)}"
    )
    for line in manifest.notes:
        print_note(context.stderr, line)


def validate_export(context: CliContext, folder: Path, as_json: bool) -> None:
    """Validate an exported folder, and print what it contains."""
    exported = validate(folder)
    manifest, outcome = exported.manifest, exported.outcome
    status = outcome.result(manifest.running).status
    requests = len(outcome.accounts.charges)
    if as_json:
        counts = {"files": list(manifest.sha256), "records": outcome.records, "requests": requests}
        print_json(context.stdout, {"valid": True, "session": manifest.session, "status": status, **counts})
        return
    sizes = {"file": len(manifest.sha256), "record": outcome.records, "request": requests}
    checked = ", ".join(pluralize(number, noun) for noun, number in sizes.items())
    print_line(context.stdout, f"Valid: {folder} holds session {manifest.session} ({status}); {checked}")


def _prune(context: CliContext, store: Store, workspace: Path | None, days: str, as_json: bool) -> None:
    number = _DAYS.fullmatch(days.strip())
    if not number:
        raise AgentError(ExitReason.USAGE, f"--prune takes a number of days, such as 30, not {days!r}")
    pruned = prune(store, store.newest_first(workspace), time.time() - float(number[1]) * _DAY_SECONDS)
    if as_json:
        print_json(context.stdout, asdict(pruned))
        return
    deleted = pluralize(len(pruned.sessions), "session")
    if pruned.snapshot_stores:
        deleted += f", and the snapshots of {pluralize(pruned.snapshot_stores, 'workspace')}"
    print_line(context.stdout, f"Deleted {deleted}.")
    if pruned.in_use:
        print_note(context.stderr, f"kept, as they are running: {join_limited(pruned.in_use)}")


def _show_json(context: CliContext, folder: Path, running: bool) -> None:
    """Print the session as one JSON object.

    The journal is read twice, so that damage is found before anything is printed and memory stays small.
    """
    outcome = read_outcome(folder)
    result = to_json(outcome.result(running))
    results = ",".join(map(to_json, outcome.results))
    head = f'"session":{json.dumps(outcome.session)},"result":{result},"results":[{results}]'
    context.stdout.write(sanitize_json(f'{{{head},"events":['))
    for index, entry in enumerate(islice(read_journal(folder), outcome.records)):
        separator = "," if index else ""
        context.stdout.write(separator + sanitize_json(to_json(entry.event, time=entry.time)))
    context.stdout.write_line("]}")


def _summary_document(summary: SessionSummary) -> dict[str, object]:
    goal = {"state": summary.goal_state, "objective": summary.objective, **vars(summary.goal_stats)}
    return {
        "session": summary.session,
        "workspace": summary.workspace,
        "updated": datetime.fromtimestamp(summary.updated, UTC).isoformat(timespec="seconds"),
        "mode": summary.mode,
        "status": summary.status,
        "code": summary.code,
        "problem": summary.problem,
        **vars(summary.stats),
        "cost_usd": None if summary.cost is None else float(summary.cost),
        "goal": goal if summary.goal_state else None,
        "prompt": summary.prompt,
    }


def _summary_row(summary: SessionSummary, with_workspace: bool) -> dict[str, str]:
    stats = summary.goal_stats if summary.in_goal_mode else summary.stats
    return {
        "SESSION": summary.session,
        "UPDATED": time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.updated)),
        "MODE": summary.mode or "",
        "ENDING": summary.code.removeprefix("AGENT_E_") if summary.code else summary.status,
        "GOAL": summary.goal_state or "",
        "TURNS": f"{stats.turns:,}",
        "TOKENS": f"{stats.tokens:,}",
        "TIME": format_elapsed(stats.active_s),
        "COST": "" if summary.cost is None else f"${format_cost(float(summary.cost))}",
        "WORKSPACE": (summary.workspace or "") if with_workspace else "",
        "PROMPT": summary.problem or truncate_line(summary.prompt, 50),
    }


def _print_summaries(context: CliContext, rows: list[dict[str, str]]) -> None:
    """Print the rows as a table, leaving out the columns that are empty in all of them."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[row[name] or "-" for name in columns] for row in rows]
    print_table(context.stdout, [columns, *cells])
