"""Find skills, which are folders with a SKILL.md.

The prompt lists only each skill's name and description. The model reads the file when it needs the rest.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from latchwork.core.events import Emit, NoticeEvent
from latchwork.utils.format import truncate_line
from latchwork.utils.paths import entry_names, in_any_case
from latchwork.utils.text import read_text

MAX_SKILLS = 200
MAX_FILE_BYTES = 1 << 20
_MAX_FRONT_MATTER = 16_384
_MAX_DESCRIPTION = 1024
_MAX_NAME = 64
_MAX_DEPTH = 3  # Collections sort their skills into folders by subject.
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):(.*(?:\n(?![\w-]+:|#).*)*)", re.MULTILINE)
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")


class Skill(NamedTuple):
    """What the prompt says about one skill."""

    name: str
    description: str
    path: Path


def describe_skills(folders: Sequence[Path], root: Path, emit: Emit) -> str:
    """Return the prompt's list of the skills in `folders`. It is empty if there are none."""
    skills = _find_skills(folders, emit)
    if not skills:
        return ""
    lines = ["Skills. When one fits the task, read its file first, and follow it:"]
    for name, description, path in skills:
        shown_path = path.relative_to(root) if path.is_relative_to(root) else path
        lines.append(f"- {name} ({shown_path}): {description}")
    return "\n".join(lines)


def _find_skills(folders: Sequence[Path], emit: Emit) -> list[Skill]:
    """Return the skills to offer. One in a later folder replaces one at the same place in an earlier."""
    files = {
        str(path.parent.relative_to(folder)).casefold(): path
        for folder in folders
        for path in _skill_files(folder, emit)
    }
    skills: list[Skill] = []
    # Those of the later folders are read first, so that the limit leaves out the user's before the project's.
    for folder in reversed(folders):
        for path in [path for path in files.values() if path.is_relative_to(folder)]:
            if len(skills) == MAX_SKILLS:
                note = f"only {MAX_SKILLS} skills are offered; {path.parent} and those after it are skipped"
                emit(NoticeEvent(note))
                return skills
            try:
                skill = read_skill(path)
            except (OSError, ValueError) as error:
                emit(NoticeEvent(f"the skill {path.parent} is skipped: {error}"))
                continue
            if skill:
                skills.append(skill)
    return skills


def _skill_files(folder: Path, emit: Emit, depth: int = 1) -> Iterator[Path]:
    for name in sorted(entry_names(folder)):
        if name.startswith(".") or not os.path.isdir(folder / name):  # noqa: PTH112
            continue
        path = in_any_case(folder / name, "SKILL.md")
        if os.path.isfile(path):  # noqa: PTH113
            yield path
            continue
        inner = list(_skill_files(folder / name, emit, depth + 1)) if depth < _MAX_DEPTH else []
        if not inner and depth == 1:
            emit(NoticeEvent(f"the skill {folder / name} is skipped: it has no SKILL.md"))
        yield from inner


def read_skill(path: Path) -> Skill | None:
    """Read a SKILL.md. Return None if only a person may start it, and raise ValueError if it is unusable."""
    # Programs spell the same key with hyphens, with underscores or in camel case.
    fields = {
        re.sub("[-_]", "", str(key).lower()): _as_line(value)
        for key, value in front_matter(read_text(path, MAX_FILE_BYTES)).items()
    }
    if fields.get("disablemodelinvocation", "").lower() in _TRUE or _forbids_implicit_use(path.parent):
        return None
    description = f"{fields.get('description', '')} {fields.get('whentouse', '')}".strip()
    if not description:
        raise ValueError("it needs a description")
    name = fields.get("name") or path.parent.name
    return Skill(truncate_line(name, _MAX_NAME), truncate_line(description, _MAX_DESCRIPTION), path)


def _forbids_implicit_use(folder: Path) -> bool:
    """Return whether the file that Codex reads beside a skill marks it as manual."""
    path = folder / "agents/openai.yaml"
    if not path.is_file():
        return False
    policy = _mapping(read_text(path, MAX_FILE_BYTES)[:_MAX_FRONT_MATTER]).get("policy")
    return isinstance(policy, dict) and _as_line(policy.get("allow_implicit_invocation")).lower() in _FALSE


def _as_line(value: object) -> str:
    """Return a text, or a list of texts, on one line. Any other value gives an empty line."""
    parts = value if isinstance(value, list) else [value]
    return " ".join(word for part in parts if isinstance(part, str) for word in part.split())


def front_matter(text: str) -> dict[object, object]:
    """Return the fields at the top of a Markdown file. Raise ValueError if there are none."""
    match = _FRONT_MATTER.match(text.lstrip()[:_MAX_FRONT_MATTER])
    if not match:
        raise ValueError("it does not start with front matter between two --- lines")
    fields = _mapping(match[1])
    if not fields:
        raise ValueError("its front matter is not a YAML mapping")
    return fields


def _mapping(source: str) -> dict[object, object]:
    """Return a YAML mapping. A value that is not valid YAML, such as `Use when: asked`, is taken as typed."""
    fields = _strict_mapping(source)
    if not fields:
        for field in _FIELD.finditer(source):
            fields |= _strict_mapping(field[0]) or {field[1]: field[2].strip()}
    return fields


def _strict_mapping(source: str) -> dict[object, object]:
    try:
        # With this loader every value is text, and no tag can build an object.
        fields = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}
