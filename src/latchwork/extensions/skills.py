"""Folders with a SKILL.md. The prompt gets each one's name and description; the model reads the rest."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from latchwork.events import Emit, Notice
from latchwork.text import read_text

MAX_SKILLS = 200
MAX_FILE_BYTES = 1 << 20
_MAX_FRONT_MATTER = 16_384
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(r"""^description:[ \t]*([^\s"'|>].*:.*)$""", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    path: Path


def describe_skills(folders: Sequence[Path], root: Path, emit: Emit) -> str:
    """Of two skills with one name, the one in the later folder stands."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        for place in sorted(each for each in folder.iterdir() if each.is_dir() and each.name[0] != "."):
            if len(skills) == MAX_SKILLS:
                emit(Notice(f"only {MAX_SKILLS} skills are offered; {place} and those after it are skipped"))
                break
            try:
                skill = read_skill(place)
            except (OSError, ValueError) as error:
                emit(Notice(f"the skill {place} is skipped: {error}"))
            else:
                skills[skill.name] = skill
    lines = [
        f"- {name} ({path.relative_to(root) if path.is_relative_to(root) else path}): {description}"
        for name, description, path in skills.values()
    ]
    return (
        "\n".join(["Skills. When one fits the task, read its file first, and follow it:", *lines])
        if lines
        else ""
    )


def read_skill(folder: Path) -> Skill:
    path = next(
        (each for each in folder.iterdir() if each.name.lower() == "skill.md" and each.is_file()), None
    )
    if path is None:
        raise ValueError("it has no SKILL.md")
    fields = front_matter(read_text(path, MAX_FILE_BYTES))
    name, description = fields.get("name"), fields.get("description")
    if not (isinstance(name, str) and _NAME.fullmatch(name.lower()) and name.lower() == folder.name.lower()):
        raise ValueError("its name must be the folder's: up to 64 letters and digits, with single hyphens")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= _MAX_DESCRIPTION):
        raise ValueError(f"it needs a description of at most {_MAX_DESCRIPTION:,} characters")
    return Skill(name.lower(), " ".join(description.split()), path)


def front_matter(text: str) -> dict[object, object]:
    match = _FRONT_MATTER.match(text.lstrip()[:_MAX_FRONT_MATTER])
    if not match:
        raise ValueError("it does not start with front matter between two --- lines")
    # People write "description: Use when: ..." without the quotes that YAML wants.
    for source in (match[1], _PLAIN_DESCRIPTION.sub(r"description: >-\n  \1", match[1])):
        try:
            fields = yaml.load(source, yaml.BaseLoader)  # every value is text, and no tag builds an object
        except (yaml.YAMLError, RecursionError):
            continue
        if isinstance(fields, dict):
            return fields
    raise ValueError("its front matter is not a YAML mapping")
