"""`agent batch`."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from latchwork.batch.channel import Executor
from latchwork.batch.coordinator import Batch
from latchwork.batch.folder import REPORT, BatchFolder
from latchwork.batch.local import LocalExecutor
from latchwork.batch.options import BatchOptions, read_options
from latchwork.batch.report import write_report
from latchwork.batch.state import BatchState
from latchwork.cli.output.batch import BatchView, print_batch_ending
from latchwork.cli.output.printing import OutputOptions, print_json, print_note, print_table
from latchwork.cli.process import CliContext, resume_gc
from latchwork.core.errors import AgentError, as_agent_error
from latchwork.runtime.cancellation import CancelToken
from latchwork.utils.format import pluralize
from latchwork.workspace.shell.environment import hide_secrets_from_proc


def run_batch(
    context: CliContext, source: str, prompt: str | None, flags: Mapping[str, Any], output: OutputOptions
) -> int:
    """Run the command, print how it ended, and return its exit status."""
    hide_secrets_from_proc()
    resume_gc()
    options = read_options(source, prompt, flags)
    if options.dry_run:
        return _print_plan(context, options, output)
    token = CancelToken()
    context.forward_stops(token.stop)
    with closing(BatchFolder(options.out)) as folder:
        state, error = asyncio.run(_run(options, folder, token, BatchView(context, output)))
    context.end()
    if not output.quiet and (options.out / REPORT).exists():
        print_note(context.stderr, f"the report is {options.out / REPORT}")
    return print_batch_ending(context, output, state.tally(), error)


def _planned(options: BatchOptions, folder: BatchFolder) -> tuple[BatchState, list[str]]:
    """Return the batch's state, and the targets to run now."""
    state = BatchState(folder)
    state.enrol(options.targets, options.task, options.max_cost, options.demands)
    state.pool.cap_each = options.max_cost_each
    return state, state.to_run(retry_failed=options.retry_failed)[: options.limit]


def _print_plan(context: CliContext, options: BatchOptions, output: OutputOptions) -> int:
    state, names = _planned(options, BatchFolder(options.out))
    rows = [
        [name, "clone" if state.targets[name].is_url else "folder", state.targets[name].repo]
        for name in names
    ]
    if output.format == "text":
        print_table(context.stdout, rows)
    elif output.format == "jsonl":
        for name, _, repo in rows:
            print_json(context.stdout, {"type": "target", "name": name, "target": repo})
    print_note(context.stderr, f"{pluralize(len(names), 'target')} would be run; nothing was written")
    return print_batch_ending(context, output, state.tally(), None)


async def _run(
    options: BatchOptions, folder: BatchFolder, token: CancelToken, view: BatchView
) -> tuple[BatchState, AgentError | None]:
    await token.run(folder.open())
    state, names = _planned(options, folder)
    state.save()
    batch = Batch(state, names, partial(options.job_for, state=state), view)
    failure = None
    try:
        if names:
            async with aclosing(await token.run(_open_executor(options, folder))) as executor:
                with view.showing(batch):
                    await batch.run(executor, options.jobs or executor.usual_jobs, token)
    except Exception as caught:
        failure = as_agent_error(caught)
    try:
        folder.compact()
        write_report(state, options.template.prompt)
    except AgentError as unwritten:
        failure = failure or unwritten
    return state, token.error or failure or batch.ending()


async def _open_executor(options: BatchOptions, folder: BatchFolder) -> Executor:
    if options.scheduler is None:
        return LocalExecutor(folder.children_lock)
    from latchwork.batch.cluster import connect

    return await connect(options.scheduler)
