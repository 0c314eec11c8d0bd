"""Find the project files that a text names, and those that a source file imports."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from latchwork.workspace.files.outline import is_code, languages_of

_PATH = re.compile(r"(?<![\w./@-])[\w./@-]{1,300}\.[A-Za-z]\w{0,9}\b|\b(?:Makefile|Dockerfile)\b")
_FRAME = re.compile(
    r"""File "([^"\n]{1,300})", line (\d{1,9})|(?<![\w./@-])([\w./@-]{1,300}\.\w+):(\d{1,9})"""
)
_PYTHON_IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]{0,2000}\)|.*)|import[ \t]+(.+))", re.MULTILINE
)
_QUOTED_IMPORT = re.compile(
    r"""(?:\bfrom|\bimport|\brequire(?:_relative)?|#include|\bsource)[ \t]*\(?[ \t]*["']([^"'\n]+)["']"""
    r"""|^\t(?:\w+ )?"([\w./-]+)"$""",
    re.MULTILINE,
)
_DOTTED_IMPORT = re.compile(r"^[ \t]*(?:pub )?(?:use|mod|import(?: static)?) ([\w:.]+)", re.MULTILINE)
_TEST_AFFIXES = re.compile(r"^test_|[._-](?:test|spec)s?$|Tests?$")
_PACKAGE_FILES = ("__init__", "index", "mod", "lib")
_PRODUCT = re.compile(r"(?i:node)\.js|(?:Next|Nuxt|Nest|Vue|React|Express|Three|D3|Chart)\.js")
_MAX_MATCHES = 3


def mentioned_paths(text: str) -> list[str]:
    """Return the words of a text that look like the names of files."""
    return [
        path.removeprefix("./")
        for path in dict.fromkeys(_PATH.findall(text))
        if languages_of(path) or "/" in path or "." not in path
        if not _PRODUCT.fullmatch(path)
    ]


class ProjectIndex:
    """The project's files, looked up by the partial names that people, tracebacks and imports use."""

    def __init__(
        self,
        root: Path,
        paths: Collection[str],
        read: Callable[[str], str | None],
        may_show: Callable[[str], bool],
        is_test: Callable[[str], bool],
    ) -> None:
        self.paths = paths
        self.read = read
        self.may_show = may_show
        self.is_test = is_test
        self._root = f"{root}/"
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        self._by_module: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_folder: defaultdict[str, list[str]] = defaultdict(list)
        for path in paths:
            folder, _, name = path.rpartition("/")
            self._by_name[name].append(path)
            if is_code(name):
                stem = name.rpartition(".")[0]
                module = folder if stem in _PACKAGE_FILES and folder else posixpath.join(folder, stem)
                self._by_module[posixpath.basename(module)].append((module, path))
                self._by_folder[folder].append(path)

    def find(self, name: str) -> list[str]:
        """Return the files that a path, or the end of one, may mean."""
        name = posixpath.normpath(name.removeprefix("file://").removeprefix(self._root))
        if name in self.paths:
            return [name]
        matches = [
            path for path in self._by_name.get(posixpath.basename(name), ()) if path.endswith(f"/{name}")
        ]
        return matches if len(matches) <= _MAX_MATCHES else []

    def named_in(self, text: str) -> list[str]:
        return [path for name in dict.fromkeys(_PATH.findall(text)) for path in self.find(name)]

    def frames_in(self, text: str) -> list[tuple[str, int]]:
        """Return the file and the line, counted from zero, of each traceback frame in the project."""
        frames = []
        for found in _FRAME.finditer(text):
            name, line = found[1] or found[3], found[2] or found[4]
            frames += [(path, int(line) - 1) for path in self.find(name)]
        return list(dict.fromkeys(frames))

    def module(self, name: str, beside: str = "") -> list[str]:
        """Return the files of a module such as `pkg/util`, preferring those nearest to the file `beside`."""
        modules = self._by_module.get(posixpath.basename(name), ())
        matches = [path for module, path in modules if module == name or module.endswith(f"/{name}")]
        if beside:
            matches = [path for path in matches if set(languages_of(path)) & set(languages_of(beside))]
        matches.sort(key=lambda path: (-len(posixpath.commonpath([path, beside or path])), len(path), path))
        return matches[:_MAX_MATCHES]

    def tested_by(self, test: str) -> list[str]:
        """Return the files that a test covers by convention, without importing them."""
        folder, name = posixpath.split(test)
        stem = _TEST_AFFIXES.sub("", name.rpartition(".")[0])
        siblings = self._by_folder[folder] if name.endswith(".go") else []
        return [path for path in (*self.module(stem, test)[:1], *siblings) if path != test]

    def imported_by(self, path: str, text: str) -> list[str]:
        find = self._python_imports if "python" in languages_of(path) else self._other_imports
        return [found for found in dict.fromkeys(find(path, text)) if found != path]

    def _python_imports(self, path: str, text: str) -> Iterator[str]:
        for package, members, modules in _PYTHON_IMPORT.findall(text):
            listed = re.sub(r"#.*", "", members or modules).strip("()")
            names = [part.split()[0] for part in listed.split(",") if part.split()]
            base = package.lstrip(".").replace(".", "/")
            if package.startswith("."):
                levels_up = len(package) - len(package.lstrip(".")) - 1
                base = posixpath.normpath(posixpath.join(posixpath.dirname(path), *[".."] * levels_up, base))
            if package:
                yield from self.module(base, path)[:1]
            for name in names:
                yield from self.module(
                    posixpath.normpath(posixpath.join(base, name.replace(".", "/"))), path
                )[:1]

    def _other_imports(self, path: str, text: str) -> Iterator[str]:
        for quoted, go_package in _QUOTED_IMPORT.findall(text):
            name = quoted or go_package
            if path.endswith(".go"):
                folders = (name.split("/", depth)[-1] for depth in range(name.count("/") + 1))
                yield from next(
                    (self._by_folder[folder] for folder in folders if folder in self._by_folder), []
                )
                continue
            if name.startswith("."):
                name = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            module = posixpath.splitext(name)[0] if is_code(name) else name
            yield from self.module(module.removesuffix("/index").lstrip("@~/"), path)
            if module == ".":
                yield from self.module("index", path)[:1]
        for dotted in _DOTTED_IMPORT.findall(text):
            parts = [part for part in re.split(r"::|\.", dotted) if part]
            for name in parts[-2:]:
                yield from self.module(name, path)[:1]
