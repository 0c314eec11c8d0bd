"""The user's commands at fixed points of a turn. They get JSON on stdin, and exit 2 blocks."""

import json
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from latchwork.checks.changes import Changes
from latchwork.config.hooks import Hook, HookSettings
from latchwork.config.values import format_duration
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import HookRan, Notice
from latchwork.session.session import Session
from latchwork.wording import shortened
from latchwork.workspace.shell import CommandResult, Shell

_BLOCKS = 2


class Hooks:
    def __init__(
        self, settings: HookSettings, shell: Shell, session: Session, changes: Changes, watch: bool
    ) -> None:
        """`shell` is not the model's: hooks are the user's own, and run outside the sandbox.

        With `watch`, what they write is told from the model's work, at the price of two snapshots each.
        """
        self._settings = settings
        self._shell = shell
        self._session = session
        self._changes = changes
        self._watch = changes.not_the_models if watch else nullcontext

    async def fire(self, point: str, details: Mapping[str, object], tool: str | None = None) -> str | None:
        """Returns what the first hook that blocked wrote to stderr."""
        hooks: Sequence[Hook] = getattr(self._settings, point)
        for hook in hooks:
            if (
                tool is not None
                and hook.matcher not in ("", "*")
                and not re.fullmatch(hook.matcher, tool, re.IGNORECASE)
            ):
                continue
            result = await self._run(
                hook,
                {"event": point, "session": self._session.id, "workspace": str(self._shell.root), **details},
            )
            self._session.emit(HookRan(point, hook.command, result.exit_code, round(result.duration, 2)))
            if result.exit_code == _BLOCKS:
                return result.output.strip() or "(it gave no reason)"
            if result.exit_code != 0:
                self._broke(point, hook, result)
        return None

    async def _run(self, hook: Hook, payload: Mapping[str, object]) -> CommandResult:
        # In the session's folder, which the model's commands cannot write.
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

    def _broke(self, point: str, hook: Hook, result: CommandResult) -> None:
        how = (
            f"timed out after {format_duration(hook.timeout)}"
            if result.timed_out
            else f"exited {result.exit_code}"
        )
        said = f": {shortened(result.output, 300)}" if result.output.strip() else ""
        cause = f"the {point} hook `{shortened(hook.command, 100)}` {how}{said}"
        if point.startswith("before_"):  # a guard that failed has not agreed
            raise AgentError(
                Ending.EXTENSION, cause, [f"mend the hook, then: agent resume {SESSION}"], {"hook": point}
            )
        self._session.emit(Notice(cause))

    async def quieten(self) -> None:
        """End what hooks left running, which could otherwise write while the verdict is taken."""
        await self._shell.stop_background()
