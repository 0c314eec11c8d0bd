"""Decides whether a call may run: by the rules, and with --ask by the person at the terminal."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latchwork.config.rules import PATH_TOOLS
from latchwork.events import Denied, Emit, Notice
from latchwork.masking import Masker
from latchwork.permissions.judge import Permissions
from latchwork.prompter import Prompter
from latchwork.tools.base import Output, Params, Tool, ToolError

if TYPE_CHECKING:
    from latchwork.extensions.hooks import Hooks


class Gate:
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
        self._root = root  # where this agent's paths start; the rules' and the hooks' start at the workspace
        self._agent = agent
        self._masker = masker
        self._emit = emit
        self._ask = ask
        self._hooks = hooks
        self._prompter = prompter

    async def admit(self, tool: Tool[Any], params: Params) -> None:
        """Raises ToolError with the reason if it may not."""
        arguments = self._arguments(params)
        decision = self._permissions.decide(tool.name, arguments)
        reason = decision.reason if decision.kind == "deny" else None
        if tool.writes and not reason:
            self._refuse_masks(params)
        if not reason and (objection := await self._fire("before_tool", tool, params)):
            reason = f"the user's hook objects: {objection}"
        if tool.writes and not reason and self._ask and decision.kind == "unruled":
            reason = await self._put_to_person(tool, params)
        if reason:
            self._emit(Denied(tool.name, decision.subject, reason))
            raise ToolError(f"Refused: {reason}")

    async def after(self, tool: Tool[Any], params: Params, output: Output) -> Output:
        result = {"text": output.text, "is_error": output.is_error}
        # Nothing may run between the verdict and the turn's end.
        objection = None if tool.ends_turn else await self._fire("after_tool", tool, params, result=result)
        if objection is None:
            return output
        return replace(
            output,
            text=f"{output.text}\nThe call ran, but the user's hook objects: {objection}",
            is_error=True,
        )

    async def _fire(self, point: str, tool: Tool[Any], params: Params, **more: object) -> str | None:
        if self._hooks is None:
            return None
        given = {
            name: value for name, value in self._arguments(params).items() if name in params.model_fields_set
        }
        if tool.name in PATH_TOOLS and isinstance(path := given.get("path"), str):
            given["path"] = os.path.relpath(os.path.realpath(self._workspace / path), self._workspace)
        details = {"agent": self._agent, "cwd": str(self._root), "tool": tool.name, "arguments": given}
        return await self._hooks.fire(point, details | more, tool.name)

    def _arguments(self, params: Params) -> dict[str, Any]:
        arguments = params.model_dump()
        if (
            self._root != self._workspace
            and isinstance(path := arguments.get("path"), str)
            and not path.startswith("~")
        ):
            arguments["path"] = str(self._root / path)
        return arguments

    def _refuse_masks(self, params: Params) -> None:
        if mask := self._masker.mask_in(params.model_dump_json()):
            raise ToolError(
                f"Not run: {mask} only stands for a secret, and writing it would destroy the real value."
                " Use edit_file on the text around it."
            )

    async def _put_to_person(self, tool: Tool[Any], params: Params) -> str | None:
        if self._prompter is None:
            return "no rule allows this call, and there is nobody to ask. The user can pass --allow."
        where = "" if self._root == self._workspace else f" in {self._root.relative_to(self._workspace)}"
        heading, detail = (
            f"{self._agent or 'The model'} wants to call {tool.name}{where}:",
            self._masker.mask(await tool.preview(params)),
        )
        while True:
            answer = await self._prompter.ask(heading, detail, "Allow? [y]es, [n]o, [a]lways:")
            match "no" if answer is None else answer.lower():
                case "y" | "yes":
                    return None
                case "a" | "always":
                    rule = self._permissions.allow_from_now(tool.name, self._arguments(params))
                    self._emit(Notice(f"allowed for the rest of this turn: {rule}"))
                    return None
                case "n" | "no":
                    return "the user said no to this call."
            heading = detail = ""
