"""The edit format `whole`, for models that are too small to use tools.

Each request is one fresh message: the code that we chose, the check's failures, and the task. The fenced
blocks of the reply become ordinary calls of write_file, followed by a call of finish.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from latchwork.agent import prompts
from latchwork.agent.edit_formats import intent
from latchwork.agent.edit_formats.project import ProjectView
from latchwork.agent.edit_formats.replies import EditParser, ReplyEdits, UnusableReplyError
from latchwork.agent.edit_formats.selection import Clues, Excerpt, Selection
from latchwork.agent.edit_formats.tries import Tries, failure_report
from latchwork.agent.folder_instructions import FolderInstructions
from latchwork.agent.instructions import ProjectInstructions
from latchwork.agent.model_client import EditFormat
from latchwork.core.events import FilesShownEvent, Requirements
from latchwork.core.messages import Reply, Request, ToolCall, ToolResult, UserMessage
from latchwork.core.modes import Mode
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import ModelHandle
from latchwork.providers.formats.text_calls import looks_like_call, with_unique_ids
from latchwork.session.session import Session
from latchwork.utils.format import join_limited, truncate_middle
from latchwork.verification.check_runner import CheckRunner
from latchwork.workspace.files.outline import languages_of

SAMPLING_TEMPERATURE = 0.7
_USUAL_WINDOW = 8192  # Tokens. A CPU takes minutes to read more, and small models get lost in it.
_LARGEST_WINDOW = 32_768
_BYTES_PER_TOKEN_OF_WINDOW = 1.4  # This leaves over half of the window for the reply.
_MAX_SHRINKS = 3
_MAX_REPEATS = 2  # In a turn. A model that repeats itself more often has run out of ideas.
_MAX_EARLIER_REQUESTS = 3


class WholeFileFormat(EditFormat):
    """Shows the model the relevant code, and turns the fenced blocks of its reply into writes."""

    def __init__(
        self,
        *,
        model: ModelHandle,
        session: Session,
        mode: Mode,
        requirements: Requirements,
        check_runner: CheckRunner,
        project: ProjectView,
        standing_instructions: str,
        project_instructions: ProjectInstructions,
    ) -> None:
        self._model = model
        self._session = session
        self._mode = mode
        self._requirements = requirements
        self._project = project
        self._system = session.masker.mask(standing_instructions)
        root = project_instructions.workspace
        self._project_instructions = "\n\n".join(project_instructions.for_root(root))
        self._folders = FolderInstructions(project_instructions, root, session)
        self._written_files: list[str] = []
        self._tries = Tries(check_runner, project.read)
        self._task, self._earlier_requests = _task_of(session, mode)
        requires_changes = requirements.require_changes or requirements.expected_files or mode.continue_prompt
        self._wants_words = mode.read_only or (intent.is_question(self._task) and not requires_changes)
        self._selection = Selection()
        self._wanted_files: list[str] = []
        self._problem: str | None = None  # Why nothing of the last reply was written.
        self._has_asked_for_a_file = False
        self._replies = 0
        self._repeats = 0
        self._shrinks = 0

    async def request(self) -> Request:
        if not self._wants_words:
            await self._tries.review(self._selection)
        room = await self._room()
        failures = failure_report(self._tries.red_runs, room // 8)
        instructions_room = room // 5
        before = [truncate_middle(self._project_instructions, instructions_room)]
        attempts = truncate_middle(self._session.attempts.briefing, room // 8)
        after = [
            failures,
            attempts,
            self._earlier_requests,
            f"Task: {self._task}",
            *self._feedback(room // 8),
        ]
        room -= sum(len(part.encode(errors="replace")) for part in (self._system, *before, *after))
        folder_instructions = await self._select(room, instructions_room)
        if folder_instructions:
            # Which folders matter is known only once the files are chosen, so they are chosen again.
            room -= len(folder_instructions.encode())
            before.append(await self._select(room, instructions_room))
        # A small model copies out whatever it is shown, so an empty file is left out.
        excerpts = [excerpt for excerpt in self._selection.excerpts if excerpt.text.strip()]
        excerpts.sort(key=lambda excerpt: excerpt.is_test)
        text = "\n\n".join(filter(None, [*before, *map(_fenced, excerpts), *after, *self._directions()]))
        shown = self._session.emit(FilesShownEvent(tuple(excerpt.path for excerpt in excerpts), text))
        instructions = self._session.conversation.instructions
        images = next((event.images for event in reversed(instructions) if event.images), ())
        is_first_try = self._replies == 0 and instructions[-1].text != prompts.CARRY_ON
        is_first_try = is_first_try and self._session.attempts.number == 1
        return Request(
            self._system,
            (UserMessage(shown.text, images),),
            cache_key=self._session.id,
            temperature=0 if is_first_try else SAMPLING_TEMPERATURE,
            stop_at=self._headings_of_tests(),
        )

    async def _select(self, room: int, instructions_room: int) -> str:
        """Choose the files to show, and return the instructions of their folders."""
        selection = await self._project.select(self._clues(), max(room, 0), self._tries.originals)
        self._selection = selection
        paths = [
            *(excerpt.path for excerpt in selection.excerpts),
            *selection.new_files,
            *self._written_files,
        ]
        await self._folders.visit(paths)
        self._folders.tell()
        texts = self._folders.told_about(paths)
        return "\n\n".join(truncate_middle(text, instructions_room // len(texts)) for text in texts)

    async def shrink(self, overflow: ProviderError, in_a_row: int) -> None:
        if in_a_row > _MAX_SHRINKS or not self._selection.excerpts:
            raise overflow
        self._shrinks += 1

    def read(self, reply: Reply) -> Reply:
        self._replies += 1
        self._problem = None
        # The request was no part of the conversation, so the provider's own form of the reply must not be
        # replayed there. No tool was offered, so no call of the model's own is run.
        reply = replace(reply, wire_form=None, calls=())
        try:
            calls = self._calls_for(reply)
        except UnusableReplyError as error:
            self._problem = f"Nothing of your last reply was used: {error}."
            return reply
        history = self._session.conversation.request(Request("", ()))
        return replace(reply, calls=with_unique_ids(calls, history))

    def correction(self, reply: Reply) -> str | None:
        return self._problem

    def _headings_of_tests(self) -> tuple[str, ...]:
        """Return the texts with which a reply would start to copy out a test that must stay as it is."""
        if self._wants_words or intent.asks_to_edit_test(self._task, ""):
            return ()
        tests = [excerpt.path for excerpt in self._selection.excerpts if excerpt.is_test]
        return tuple(f"\n\n{path}\n" for path in tests if not intent.asks_to_edit_test(self._task, path))

    def _calls_for(self, reply: Reply) -> list[ToolCall]:
        text = reply.text.strip()
        if reply.stop != "end":
            raise UnusableReplyError("it was cut off. Give only the functions that change")
        if not text or looks_like_call(text, ()):
            raise UnusableReplyError("it held no answer, and there are no tools to call")
        if self._mode.ends_with_plan:
            return [_call("propose_plan", plan=text)]
        if self._wants_words:
            return [_call("finish", status="answered", summary=text)]
        edits = EditParser(self._task, self._selection, self._project.is_test).read(reply.text)
        self._refuse_unseen_files(edits)
        changed = {
            path: new for path, new in edits.files.items() if new != self._selection.originals.get(path)
        }
        if edits.skipped_tests and not changed:
            tests = join_limited(edits.skipped_tests)
            raise UnusableReplyError(f"it changes only {tests}. Tests stay as they are, so change the code")
        if not edits.files and not self._has_asked_for_a_file:
            # Small talk must not pass for a finished task just because the check was green already.
            self._has_asked_for_a_file = True
            way_out = "" if self._tries.red_runs else ". If nothing needs to change, say so"
            raise UnusableReplyError(f"it held no file{way_out}")
        self._refuse_repeat(changed, edits)
        self._written_files += changed
        calls = [_write(path, new) for path, new in self._tries.begin(changed, self._selection).items()]
        summary = text
        if changed:
            summary = edits.prose or f"Changed {join_limited(list(changed))}."
        return [*calls, _call("finish", status="complete", summary=summary)]

    def _refuse_unseen_files(self, edits: ReplyEdits) -> None:
        selection = self._selection
        unseen = [
            path
            for path in edits.files
            if path in selection.project_files and path not in selection.originals
        ]
        if unseen:
            self._wanted_files += unseen
            raise UnusableReplyError(f"it replaces {join_limited(unseen)}, which you had not been shown")

    def _refuse_repeat(self, changed: Mapping[str, str], edits: ReplyEdits) -> None:
        """Ask again for a try that is known to fail, since sampling may well give another."""
        if edits.files and self._tries.is_known_to_fail(changed) and self._repeats < _MAX_REPEATS:
            self._repeats += 1
            raise UnusableReplyError("that code still fails the check, so something in it must change")

    async def _room(self) -> int:
        """Return the bytes that a request may have."""
        model = self._model
        await model.learn_window()
        largest = _USUAL_WINDOW if model.config.preset.api_format == "embedded" else _LARGEST_WINDOW
        window = min(model.window or _USUAL_WINDOW, largest)
        return int(window * _BYTES_PER_TOKEN_OF_WINDOW) >> self._shrinks

    def _clues(self) -> Clues:
        runs = self._tries.red_runs
        return Clues(
            request=f"{self._task}\n{' '.join(self._requirements.expected_files)}\n{self._earlier_requests}",
            failing_tests=[name for run in runs for name in run.failures],
            failure_output="\n".join(f"{run.command}\n{run.text}" for run in runs),
            wanted_files=self._wanted_files,
            expected_files=self._requirements.expected_files,
        )

    def _feedback(self, room: int) -> list[str]:
        """Return why the last reply was not accepted, unless it was the check, which is shown anyway."""
        if self._problem or not self._replies:
            return [self._problem or ""]
        errors = []
        for message in reversed(self._session.conversation.messages):
            if isinstance(message, Reply):
                break
            is_the_check = self._tries.has_just_failed and getattr(message, "name", "") == "finish"
            if isinstance(message, ToolResult) and message.is_error and not is_the_check:
                errors.append(message.text)
        return [f"Your last reply was not accepted. {truncate_middle(errors[-1], room)}"] if errors else []

    def _directions(self) -> list[str]:
        requirements = prompts.describe_requirements(
            replace(self._requirements, checks=()), read_only=self._mode.read_only
        )
        if self._mode.ends_with_plan:
            return [
                "Change nothing yet. Reply with a plan: the steps, their files, and how to test the result."
            ]
        if self._wants_words:
            return [requirements, "Answer briefly. Change nothing."]
        selection = self._selection
        edits_tests = intent.asks_to_edit_test(self._task, "")
        sources = [excerpt for excerpt in selection.excerpts if edits_tests or not excerpt.is_test]
        named = [excerpt.path for excerpt in sources if excerpt.path.rpartition("/")[2] in self._task]
        targets = [*selection.new_files, *named] or [excerpt.path for excerpt in sources]
        files = targets[0] if len(targets) == 1 and len(sources) <= 1 else "each file that must change"
        # A masked secret cannot be written back, so such a file is changed function by function.
        mask = self._session.masker.mask
        if all(excerpt.is_whole and mask(excerpt.text) == excerpt.text for excerpt in sources):
            what = f"the whole new content of {files}"
        else:
            what = f"the whole new code of just the functions that change in {files}"
        no_tests = "" if edits_tests else " Do not write tests."
        form = "the file's name on a line, then one fenced code block"
        if len(sources) > 1 and self._tries.red_runs and not named and not selection.new_files:
            # A small model that must choose among files copies them all, unless it first names the fault.
            diagnosis = "Say in one sentence which function has the bug and why."
            return [requirements, f"{diagnosis} Then give {what}: {form}.{no_tests}"]
        return [requirements, f"Reply with {what}: {form}.{no_tests} Do not explain."]


def _task_of(session: Session, mode: Mode) -> tuple[str, str]:
    """Return what the user asks now, and a line on what they asked before."""
    conversation = session.conversation
    requests = [event.text for event in conversation.instructions if event.text not in ("", prompts.CARRY_ON)]
    if mode.has_objective:
        requests.append(session.goal.objective)
    plan = conversation.topics.get("plan")
    if plan:
        requests[-1:] = ["\n\n".join([*requests[-1:], plan.text])]
    *previous, task = requests or [prompts.CARRY_ON]
    shown = [truncate_middle(request, 400) for request in previous if request != task]
    return task, "\n".join(f"Asked earlier: {request}" for request in shown[-_MAX_EARLIER_REQUESTS:])


def _fenced(excerpt: Excerpt) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", excerpt.text))])
    language = next(iter(languages_of(excerpt.path)), "")
    part = "" if excerpt.is_whole else " (in part)"
    return f"{excerpt.path}{part}\n{fence}{language}\n{excerpt.text.strip(chr(10))}\n{fence}"


def _write(path: str, text: str | None) -> ToolCall:
    if text is None:
        return _call("apply_patch", input=f"*** Begin Patch\n*** Delete File: {path}\n*** End Patch")
    return _call("write_file", path=path, content=text)


def _call(name: str, /, **arguments: str) -> ToolCall:
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))
