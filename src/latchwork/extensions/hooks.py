"""Run the user's commands at fixed points of a turn. A hook gets JSON on stdin, and blocks by exiting 2."""

import json
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from latchwork.config.settings import Hook, HookSettings
from latchwork.config.types import format_duration
from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import HookEvent, NoticeEvent
from latchwork.session.session import Session
from latchwork.utils.format import truncate_line
from latchwork.workspace.shell.shell import CommandResult, Shell
from latchwork.workspace.snapshots.tracker import ChangeTracker

_BLOCKING_EXIT_CODE = 2


class Hooks:
    """The hooks that the user has configured for a turn."""

    def __init__(
        self, settings: HookSettings, shell: Shell, session: Session, changes: ChangeTracker, watch: bool
    ) -> None:
        """Run hooks in `shell`, which is separate from the model's because hooks are not sandboxed.

        With `watch`, files that a hook writes do not count as the model's work. That costs two snapshots
        for each hook.
        """
        self._settings = settings
        self._shell = shell
        self._session = session
        self._changes = changes
        self._watch = changes.track_check_writes if watch else nullcontext

    async def fire(self, point: str, details: Mapping[str, object], tools: Sequence[str] = ()) -> str | None:
        """Run the hooks for `point` until one blocks, and return what that one wrote to stderr.

        If `tools` are given, a hook with a matcher runs only if the matcher fits one of them.
        """
        hooks: Sequence[Hook] = getattr(self._settings, point)
        payload = {"event": point, "session": self._session.id, "workspace": str(self._shell.root), **details}
        for hook in hooks:
            if not _applies_to(hook, tools):
                continue
            result = await self._run(hook, payload)
            self._session.emit(HookEvent(point, hook.command, result.exit_code, round(result.duration, 2)))
            if result.exit_code == _BLOCKING_EXIT_CODE:
                return result.output.strip() or "(it gave no reason)"
            if result.exit_code != 0:
                self._report_failure(point, hook, result)
        return None

    async def stop_background(self) -> None:
        """End what hooks left running, which could otherwise write files while the work is verified."""
        await self._shell.stop_background()

    async def _run(self, hook: Hook, payload: Mapping[str, object]) -> CommandResult:
        # The payload goes in the session's folder, because the model's commands cannot write there.
        with tempfile.NamedTemporaryFile("w", dir=self._session.folder, prefix="hook-") as file:
            file.write(self._session.masker.mask(json.dumps(payload, default=vars)) + "\n")
            file.flush()
            self._changes.note_write()
            async with self._watch():
                result = await self._shell.run(
                    f"exec <{shlex.quote(file.name)} >/dev/null\n{hook.command}", hook.timeout
                )
            self._changes.note_write()
            return result

    def _report_failure(self, point: str, hook: Hook, result: CommandResult) -> None:
        if result.timed_out:
            outcome = f"timed out after {format_duration(hook.timeout)}"
        else:
            outcome = f"exited {result.exit_code}"
        cause = f"the {point} hook `{truncate_line(hook.command, 100)}` {outcome}"
        if result.output.strip():
            cause += f": {truncate_line(result.output, 300)}"
        # A `before_` hook is a guard, and a guard that crashed has not approved the action.
        if point.startswith("before_"):
            steps = [resume_step(lead="fix the hook, then")]
            raise AgentError(ExitReason.EXTENSION, cause, steps, {"hook": point})
        self._session.emit(NoticeEvent(cause))


def _applies_to(hook: Hook, tools: Sequence[str]) -> bool:
    if not tools or hook.matcher in ("", "*"):
        return True
    return any(re.fullmatch(hook.matcher, tool, re.IGNORECASE) for tool in tools)
