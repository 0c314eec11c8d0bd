"""Decide whether a tool call may run: by the rules, the hooks and, with --ask, the user."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from latchwork.config.rules import PATH_TOOLS
from latchwork.core.events import CallDeniedEvent, Emit, NoticeEvent
from latchwork.core.prompter import Prompter
from latchwork.permissions.policy import Permissions, subject_of
from latchwork.tools.base import Action, Params, Tool, ToolError, ToolOutput
from latchwork.utils.masking import Masker

if TYPE_CHECKING:
    from latchwork.extensions.hooks import Hooks


class ToolAuthorizer:
    """Checks one agent's tool calls, and fires the user's hooks around them.

    The agent's paths start at `root`, and those of the rules and the hooks start at `workspace`.
    """

    def __init__(
        self,
        permissions: Permissions,
        workspace: Path,
        root: Path,
        agent: str,
        masker: Masker,
        emit: Emit,
        *,
        ask: bool,
        prompter: Prompter | None,
        hooks: "Hooks | None",
    ) -> None:
        self._permissions = permissions
        self._workspace = workspace
        self._root = root
        self._agent = agent
        self._masker = masker
        self._emit = emit
        self._ask = ask
        self._hooks = hooks
        self._prompter = prompter

    async def admit(self, tool: Tool[Any], params: Params) -> None:
        """Raise ToolError with the reason if the call may not run."""
        actions = self._actions(tool, params)
        unmatched = []
        for action in actions:
            decisions = [self._permissions.decide(name, action.arguments) for name in _tool_names(action)]
            for decision in decisions:
                if decision.reason is not None:
                    self._refuse(tool, decision.subject, decision.reason)
            if all(decision.kind == "no_match" for decision in decisions):
                unmatched.append(action)
        if tool.writes:
            self._refuse_masks(params)
        for action in actions:
            if objection := await self._fire("before_tool", action):
                subject = subject_of(action.tool, action.arguments)
                self._refuse(tool, subject, f"the user's hook objects: {objection}")
        if tool.writes and self._ask and unmatched:
            refusal = await self._ask_user(tool, params, unmatched)
            if refusal is not None:
                self._refuse(tool, subject_of(unmatched[0].tool, unmatched[0].arguments), refusal)

    async def after(self, tool: Tool[Any], params: Params, output: ToolOutput) -> ToolOutput:
        """Fire the `after_tool` hooks, and return the call's output with their objections added."""
        # Nothing may run between the verdict and the turn's end.
        if tool.ends_turn or self._hooks is None:
            return output
        result = {"text": output.text, "is_error": output.is_error}
        for action in self._actions(tool, params):
            if objection := await self._fire("after_tool", action, result=result):
                text = f"{output.text}\nThe call ran, but the user's hook objects: {objection}"
                output = replace(output, text=text, is_error=True)
        return output

    def _refuse(self, tool: Tool[Any], subject: str, reason: str) -> NoReturn:
        self._emit(CallDeniedEvent(tool.name, subject, reason))
        raise ToolError(f"Refused: {reason}")

    async def _fire(self, point: str, action: Action, **extra: object) -> str | None:
        if self._hooks is None:
            return None
        arguments = dict(action.arguments)
        path = arguments.get("path")
        if action.tool in PATH_TOOLS and isinstance(path, str):
            arguments["path"] = os.path.relpath(os.path.realpath(self._workspace / path), self._workspace)
        details = {"agent": self._agent, "cwd": str(self._root), "tool": action.tool, "arguments": arguments}
        return await self._hooks.fire(point, details | extra, _tool_names(action))

    def _actions(self, tool: Tool[Any], params: Params) -> list[Action]:
        """Return the call's actions, with paths that mean the same from the top of the workspace."""
        actions = tool.actions(params)
        for action in actions:
            path = action.arguments.get("path")
            if self._root != self._workspace and isinstance(path, str) and not path.startswith("~"):
                action.arguments["path"] = str(self._root / path)
        return actions

    def _refuse_masks(self, params: Params) -> None:
        if mask := self._masker.mask_in(params.model_dump_json()):
            raise ToolError(
                f"Not run: {mask} only stands for a secret, and writing it would destroy the real value."
                " Edit only the text around it."
            )

    async def _ask_user(self, tool: Tool[Any], params: Params, actions: list[Action]) -> str | None:
        """Return why the call is refused, or None if the user allows it."""
        if self._prompter is None:
            return "no rule allows this call, and there is nobody to ask. The user can pass --allow."
        where = "" if self._root == self._workspace else f" in {self._root.relative_to(self._workspace)}"
        heading = f"{self._agent or 'The model'} wants to call {tool.name}{where}:"
        detail = self._masker.mask(await tool.preview(params))
        while True:
            answer = await self._prompter.ask(heading, detail, "Allow? [y]es, [n]o, [a]lways:")
            if answer is None:
                answer = "no"
            match answer.lower():
                case "y" | "yes":
                    return None
                case "a" | "always":
                    for action in actions:
                        rule = self._permissions.allow_from_now(action.tool, action.arguments)
                        self._emit(NoticeEvent(f"allowed for the rest of this turn: {rule}"))
                    return None
                case "n" | "no":
                    return "the user said no to this call."
            heading = detail = ""  # After an unclear answer, only the question is repeated.


def _tool_names(action: Action) -> list[str]:
    return [action.tool, action.equivalent] if action.equivalent else [action.tool]
