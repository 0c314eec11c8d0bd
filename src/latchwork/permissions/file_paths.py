"""Rules on paths: globs as in .gitignore. One that fits a folder holds for all that is in it."""

import os
import re
import unicodedata
from pathlib import Path

from latchwork.paths import home_dir
from latchwork.workspace.globs import expand_braces, translate

_SPECIAL = re.compile(r"[*?\[\\{]")


class PathRules:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._compiled: dict[tuple[str, bool], re.Pattern[str]] = {}

    def spellings(self, name: str) -> list[str]:
        """The absolute path as written, then with its folder's links resolved, and last the real one."""
        path = self._absolute(name)
        return [os.path.normpath(path), str(_real(path.parent) / path.name), str(_real(path))]

    def denies(self, pattern: str, spellings: list[str]) -> bool:
        """In any letter case, as some file systems see it. A bare name also counts outside the workspace."""
        regex = self._regex(pattern, denying=True)
        return any(regex.match(_composed(each)) for each in spellings)

    def allows(self, pattern: str, spellings: list[str]) -> bool:
        """Only where the path really leads counts."""
        return bool(self._regex(pattern, denying=False).match(_composed(spellings[-1])))

    def exactly(self, name: str) -> str:
        """The pattern for this one path."""
        real = _real(self._absolute(name))
        text = f"./{real.relative_to(self._root)}" if real.is_relative_to(self._root) else str(real)
        return re.sub(r"[*?\[\\{,]", lambda found: "[,]" if found[0] == "," else "\\" + found[0], text)

    def _absolute(self, name: str) -> Path:
        path = Path(name.replace("\0", "").encode(errors="replace").decode())
        if path.parts[:1] == ("~",) and not (self._root / "~").exists() and (home := home_dir()):
            return home.joinpath(*path.parts[1:])
        return self._root / path

    def _regex(self, pattern: str, *, denying: bool) -> re.Pattern[str]:
        if (pattern, denying) not in self._compiled:
            globs = expand_braces(pattern) if "\\{" not in pattern else [pattern]
            # Brackets are also tried literally, for names such as app/[id]/page.tsx.
            globs += [re.sub(r"(?<!\\)\[", r"\\[", each) for each in globs if denying and "[" in each]
            choices = "|".join(each for glob in globs for each in self._choices(glob, denying))
            regex = re.compile(_composed(rf"(?:{choices})(?:/|\Z)"), re.IGNORECASE if denying else 0)
            self._compiled[pattern, denying] = regex
        return self._compiled[pattern, denying]

    def _choices(self, glob: str, denying: bool) -> list[str]:
        glob = glob.rstrip("/") or "/"
        choices = self._anchored(glob, denying)
        if glob.startswith("/") and denying:  # in .gitignore, this means the top of the project
            choices += self._anchored("." + glob, denying)
        if ("/" not in glob and glob not in ("~", ".", "..")) or glob.startswith("**/"):
            root, anywhere = _folder(str(self._root)), translate(f"**/{glob.removeprefix('**/')}")
            choices.append(f"{root}/{anywhere}")
            if denying:
                choices.append(rf"(?!{root}(?:/|\Z))/{anywhere}")
        return choices

    def _anchored(self, glob: str, denying: bool) -> list[str]:
        """Its plain start may itself be a link, or lead through one."""
        parts = glob.split("/")
        plain = next((at for at, part in enumerate(parts) if _SPECIAL.search(part)), len(parts))
        start = self._absolute("/".join(parts[:plain]) or ("/" if glob.startswith("/") else "."))
        rest = "/" + translate("/".join(parts[plain:])) if parts[plain:] else ""
        # A link that the model makes in the workspace must not widen an allow rule.
        follows = denying or not start.is_relative_to(self._root)
        starts = {os.path.normpath(start), *([str(_real(start))] if follows else [])}
        return [_folder(each) + rest for each in starts]


def _real(path: Path) -> Path:
    """As the file tools resolve it: a name may stand for a link that is stored in another Unicode form."""
    if not str(path).isascii():
        found = Path()
        for part in path.parts:
            forms = (part, _composed(part), unicodedata.normalize("NFD", part))
            found /= next((form for form in forms if os.path.lexists(found / form)), part)
        path = found
    return Path(os.path.realpath(path))


def _folder(path: str) -> str:
    return re.escape(path.rstrip("/"))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
