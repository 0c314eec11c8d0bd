"""Tell an agent the instructions of each folder in which it comes to work.

Each folder has a reminder topic, so the conversation records what was told, and compaction keeps it.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from latchwork.agent.instructions import ProjectInstructions, instruction_files
from latchwork.config.rules import COMMAND_TOOLS, PATH_TOOLS
from latchwork.core.events import MAIN_AGENT, ReminderEvent
from latchwork.core.messages import UserMessage
from latchwork.session.conversation import Conversation
from latchwork.session.session import Session
from latchwork.tools.base import Action
from latchwork.utils import paths
from latchwork.utils.text import clean
from latchwork.workspace.files.git import GitError
from latchwork.workspace.files.listing import is_left_out

_TOPIC = "instructions for "
# The files in these belong to a dependency or a skill, or else to the folder above.
_FOREIGN_FOLDERS = {".git", ".agents", ".claude", "node_modules", "site-packages"}
_WORD = re.compile(r"""[^\s"'`;&|<>()=:]+""")
_QUOTED = re.compile(r"""(["'])(.+?)\1""")
_MAX_COMMAND_CHARACTERS = 2000  # The rest of a longer command is mostly the content of a file.


class FolderInstructions:
    """Keeps one agent informed of the instruction files in folders other than `root` and those above it."""

    def __init__(
        self, project: ProjectInstructions, root: Path, session: Session, agent_id: str = MAIN_AGENT
    ) -> None:
        self._project = project
        self._root = root
        self._masker = session.masker
        self._conversation = session.conversations[agent_id]
        self._emit = partial(session.emit, agent=agent_id)
        self._checked: set[Path] = set()
        self._pending: dict[Path, str] = {}

    async def visit(self, names: Iterable[str]) -> list[str]:
        """Note work on these paths, and return the folders on their way whose instructions are untold."""
        folders = self._folders_of(names)
        for folder in folders:
            if folder in self._checked or self._topic(folder) in self._conversation.topics:
                continue
            self._checked.add(folder)
            files = instruction_files(folder)
            if files and not await self._is_ignored(folder, files[0]):
                text = self._describe(folder)
                if text:
                    self._pending[folder] = text
        return [self._label(folder) for folder in folders if folder in self._pending]

    def tell(self) -> None:
        """Add what `visit` has found to the conversation. No call may be waiting for its result."""
        for folder in sorted(self._pending):
            self._emit(ReminderEvent(self._pending.pop(folder), self._topic(folder)))

    def told_about(self, names: Iterable[str]) -> list[str]:
        """Return what the conversation says about the folders on the way to these paths."""
        topics = self._conversation.topics
        return [topics[topic].text for topic in map(self._topic, self._folders_of(names)) if topic in topics]

    def refresh(self) -> None:
        """Tell the agent of each folder whose instructions have changed since it was told them."""
        for topic, told in kept_instructions(self._conversation).items():
            label = topic.removeprefix(_TOPIC)
            if "\0" in label:
                continue  # An imported journal may have any topic.
            text = self._describe(paths.real_path(self._root / label))
            text = text or f"The folder {label} no longer has instructions of its own."
            if self._masker.mask(clean(text)) != told.text:
                self._emit(ReminderEvent(text, topic))

    async def _is_ignored(self, folder: Path, file: Path) -> bool:
        """Return whether git ignores the folder, as it does a download or a build's output."""
        workspace = self._project.workspace
        root = workspace if folder.is_relative_to(workspace) else self._project.top
        try:
            # People also ignore just their own instruction file, so a second name is tried.
            return await is_left_out(root, file) and await is_left_out(root, folder / "any other file")
        except GitError:
            return False

    def _describe(self, folder: Path) -> str:
        sections = self._project.for_folder(folder, self._root)
        if not sections:
            return ""
        heading = f"For work in {self._label(folder)}, these apply too, in place of any earlier version."
        return "\n\n".join([heading, *sections])

    def _folders_of(self, names: Iterable[str]) -> list[Path]:
        folders = []
        for name in names:
            if "\0" in name or clean(name) != name:
                continue
            for folder in self._project.folders_down_to(
                paths.real_path(paths.absolute_path(name, self._root))
            ):
                if self._root.is_relative_to(folder):
                    continue
                if folder.name in _FOREIGN_FOLDERS or not os.path.isdir(folder):  # noqa: PTH112
                    break
                folders.append(folder)
        return list(dict.fromkeys(folders))

    def _label(self, folder: Path) -> str:
        return f"{os.path.relpath(folder, self._root)}/"

    def _topic(self, folder: Path) -> str:
        return self._masker.mask(clean(_TOPIC + self._label(folder)))


def named_paths(actions: Sequence[Action]) -> list[str]:
    """Return the paths of a call. Any word of a command may be one."""
    names = []
    for tool, arguments, _ in actions:
        if tool in PATH_TOOLS:
            names.append(arguments.get("path") or ".")
        elif tool in COMMAND_TOOLS:
            command = (arguments.get("command") or "")[:_MAX_COMMAND_CHARACTERS]
            names += [*_WORD.findall(command), *(text for _, text in _QUOTED.findall(command))]
    return list(dict.fromkeys(names))


def kept_instructions(conversation: Conversation) -> dict[str, UserMessage]:
    """Return the folders' instructions that compaction keeps, by topic."""
    return {
        topic: message
        for topic, message in conversation.topics.items()
        if topic.startswith(_TOPIC) and message.text != pointer_for(topic).text
    }


def pointer_for(topic: str) -> ReminderEvent:
    """Return a short reminder that takes the place of a folder's instructions, so that they can be cut."""
    text = f"The {topic} are too long to keep. Read its AGENTS.md or CLAUDE.md before you work there."
    return ReminderEvent(text, topic)
