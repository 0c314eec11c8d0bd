"""Find the definitions in a source file, and the lines that each one covers.

Python is parsed. Other languages, and Python that does not parse, are read by their indentation, which
works for conventionally formatted code.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

Kind = Literal["function", "class", "value"]

# The first name of each language is the one that is written after a code fence.
CODE_LANGUAGES = {
    ".py .pyi": ("python", "py", "python3"),
    ".js .mjs .cjs .jsx": ("javascript", "js", "jsx", "node"),
    ".ts .mts .cts .tsx": ("typescript", "ts", "tsx", "javascript", "js"),
    ".go": ("go", "golang"),
    ".rs": ("rust", "rs"),
    ".c .h": ("c", "cpp"),
    ".cc .cpp .cxx .hpp": ("cpp", "c++", "c"),
    ".java": ("java",),
    ".kt": ("kotlin", "kt"),
    ".cs": ("csharp", "cs"),
    ".swift": ("swift",),
    ".rb": ("ruby", "rb"),
    ".php": ("php",),
    ".sh .bash": ("sh", "bash", "shell"),
}
_OTHER_LANGUAGES = {
    ".json": ("json",),
    ".toml": ("toml",),
    ".yaml .yml": ("yaml", "yml"),
    ".ini .cfg": ("ini",),
    ".md": ("markdown", "md"),
    ".rst": ("rst",),
    ".txt .csv": ("text", "txt", "plaintext", "csv"),
    ".html": ("html",),
    ".xml": ("xml",),
    ".css": ("css",),
    ".sql": ("sql",),
}
_LANGUAGES = {
    suffix: names
    for suffixes, names in (CODE_LANGUAGES | _OTHER_LANGUAGES).items()
    for suffix in suffixes.split()
}
_CODE_SUFFIXES = frozenset(" ".join(CODE_LANGUAGES).split())

_MAX_HEADER = 300  # Longer lines are data, and would make the patterns below slow.
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\([\w ]+\))?|public|private|protected|internal|static|async|final|abstract"
    r"|unsafe|extern|override|open|data|sealed|declare|const(?= fn))\s+)*"
)
_DECLARATION = re.compile(
    rf"{_MODIFIERS}(?P<keyword>function\*?|func|fn|fun|def|class|struct|enum|interface|trait|impl|module|mod"
    r"|object|type|const|let|var|val)(?:<[^>]*>)?\s+(?:\([^)]*?(?P<receiver>\w+)(?:\[.*?\])?\)\s*)?"
    r"(?:(?P<trait>[\w:<>]+) for )?(?:self\.)?(?P<name>[\w$]+)"
)
_ASSIGNED_FUNCTION = re.compile(r"(?P<name>[\w$.]+) = (?:async )?(?:function\b|(?:\([^()]*\)|[\w$]+) =>)")
_SIGNATURE = re.compile(r"(?:[\w<>\[\],:*&]+[\s*&]+)*(?P<name>[\w$:~]+)\s*\([^;\"']*(?:\{.*|\)[\w\s]*)")
_TEST_CALL = re.compile(r"""(?P<keyword>describe|it|test)(?:\.\w+)*\(\s*["'`](?P<name>[^"'`]+)""")
_STATEMENTS = {"if", "for", "while", "switch", "catch", "return", "else", "match", "with", "await", "new"}
_CONTAINERS = {"class", "impl", "trait", "module", "mod", "object", "describe"}
_VALUES = {"const", "let", "var", "val"}
_CONTINUATION = re.compile(r"[)\]}{]|(?:end|where)\b")
_AT_THE_MARGIN = re.compile(r"\w+:(?!:)|#|//|/\*")
_COMMENT = re.compile(r"\s*(?:#(?![!\[]|include|define|if|endif)|//|/\*|\*)")
# Comments and short strings are matched too, so that a quote inside one of them opens nothing.
_LITERAL = re.compile(
    r"""(?P<long>\"{3}.*?\"{3}|'{3}.*?'{3}|`[^`]*`)|(?P<comment>^[ \t]*/\*.*?(?:\*/|\Z))"""
    r"""|(?://|\#)[^\n]*|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""",
    re.DOTALL | re.MULTILINE,
)
_INSIDE_A_STRING = " " * _MAX_HEADER + "_"
_DECORATOR = re.compile(r"\s*(?:@|#\[)")
_IMPORT = re.compile(
    r"import\b|from\s+\S+\s+import\b|export\s.*\bfrom\s|(?:pub )?use\s|(?:pub )?mod \w+;|#include\b|using\s"
    r"|package\s|require(?:_relative)?\b|(?:const|let|var)\s.*=\s*require\("
)


@dataclass(frozen=True)
class Definition:
    """A named part of a file. Line numbers start at zero, and `end` is exclusive."""

    name: str
    kind: Kind
    comment_start: int  # The comment directly above it starts here; without one, this is `start`.
    start: int  # The first line of code, which may be a decorator.
    body_start: int
    end: int
    members: tuple["Definition", ...] = ()
    docstring_end: int = 0  # A docstring covers the lines from `body_start` to here.


def languages_of(path: str) -> tuple[str, ...]:
    """Return the names that a code fence may give this file's language; none if it is unknown."""
    return _LANGUAGES.get(PurePosixPath(path).suffix.lower(), ())


def is_code(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in _CODE_SUFFIXES


def parse_python(text: str) -> ast.Module:
    """Parse Python source without printing its warnings. Raises SyntaxError for whatever does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def outline(path: str, lines: Sequence[str]) -> tuple[Definition, ...]:
    """Return the top-level definitions of a file, in order."""
    if not is_code(path):
        return ()
    if "python" in languages_of(path):
        try:
            # The parser would count a lone carriage return as a line.
            text = "\n".join(line.removesuffix("\r").replace("\r", " ") for line in lines)
            return _python_definitions(parse_python(text).body, _masked(lines))
        except SyntaxError:
            pass
    return _indented_definitions(_masked(lines), 0, len(lines), may_nest=True)


def imports(lines: Sequence[str]) -> list[range]:
    """Return the lines of each top-level import statement."""
    lines = _masked(lines)
    return [
        range(number, _block_end(lines, number, len(lines)))
        for number, line in enumerate(lines)
        if _IMPORT.match(line[:_MAX_HEADER])
    ]


def walk(definitions: Sequence[Definition]) -> Iterator[Definition]:
    """Yield each definition, followed by its members."""
    for definition in definitions:
        yield definition
        yield from walk(definition.members)


def indentation(line: str) -> str:
    """Return the white space at the start of a line."""
    return line[: len(line) - len(line.lstrip())]


def _masked(lines: Sequence[str]) -> list[str]:
    """Hide the later lines of long strings and comments, whose text and indentation mean nothing."""

    def mask(found: re.Match[str]) -> str:
        first, *later = found[0].split("\n")
        filler = f"{indentation(first)} *" if found["comment"] else _INSIDE_A_STRING
        return "\n".join([first, *[filler] * len(later)])

    return _LITERAL.sub(mask, "\n".join(lines)).split("\n")


def _python_definitions(body: Sequence[ast.stmt], lines: Sequence[str]) -> tuple[Definition, ...]:
    found: list[Definition] = []
    for node in body:
        definition = _python_definition(node, lines)
        if definition is None:
            continue
        previous = found[-1] if found else None
        if previous and previous.name == definition.name and previous.kind == definition.kind == "function":
            # Overloads, and a property with its setter, are replaced together.
            found[-1] = replace(previous, end=definition.end, docstring_end=0)
        elif previous is None or previous.end <= definition.start:
            found.append(_below(definition, previous.end if previous else 0))
    return tuple(found)


def _python_definition(node: ast.stmt, lines: Sequence[str]) -> Definition | None:
    start, end = node.lineno - 1, node.end_lineno or node.lineno
    if isinstance(node, ast.Assign | ast.AnnAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if isinstance(target, ast.Name):
            return Definition(target.id, "value", _comment_start(lines, start), start, end, end)
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return None
    first = node.body[0]
    body_start = max(_first_line(first), start + 1)
    has_docstring = first.lineno > node.lineno and ast.get_docstring(node) is not None
    is_class = isinstance(node, ast.ClassDef)
    start = _first_line(node)
    return Definition(
        name=node.name,
        kind="class" if is_class else "function",
        comment_start=_comment_start(lines, start),
        start=start,
        body_start=body_start,
        end=end,
        members=_python_definitions(node.body, lines) if is_class and first.lineno > node.lineno else (),
        docstring_end=(first.end_lineno or 0) if has_docstring else 0,
    )


def _first_line(node: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return min([node.lineno, *(decorator.lineno for decorator in decorators)]) - 1


def _indented_definitions(
    lines: Sequence[str], first: int, stop: int, *, may_nest: bool
) -> tuple[Definition, ...]:
    found: list[Definition] = []
    number = first
    while number < stop:
        if not lines[number].strip() or _COMMENT.match(lines[number]):
            number += 1
            continue
        end = _block_end(lines, number, stop)
        if header := _read_header(lines, number, end):
            name, kind = header
            start = number
            floor = found[-1].end if found else first
            while start > floor and _DECORATOR.match(lines[start - 1]):
                start -= 1
            members: tuple[Definition, ...] = ()
            body_start = number + 1
            if body_start < end and lines[body_start].strip() == "{":
                body_start += 1
            if kind == "class" and may_nest:
                members = _indented_definitions(lines, body_start, end, may_nest=False)
            definition = Definition(name, kind, _comment_start(lines, start), start, body_start, end, members)
            found.append(_below(definition, floor))
        number = end
    return tuple(found)


def _read_header(lines: Sequence[str], number: int, end: int) -> tuple[str, Kind] | None:
    """Return the name and kind of the definition that starts on this line, if one does."""
    line = lines[number].strip()[:_MAX_HEADER]
    if _IMPORT.match(line):
        return None
    if declaration := _DECLARATION.match(line) or _TEST_CALL.match(line):
        keyword, name = declaration["keyword"], declaration["name"]
        if receiver := declaration.groupdict().get("receiver"):
            name = f"{receiver}.{name}"
        elif keyword == "impl":
            # It must not be taken for the struct of the same name.
            name = f"{declaration['trait'] or keyword}.{name}"
        if keyword in _CONTAINERS:
            return name, "class"
        is_value = keyword in _VALUES and not re.search(r"=>|\bfunction\b", line)
        return name, "value" if is_value else "function"
    if assigned := _ASSIGNED_FUNCTION.match(line):
        return assigned["name"], "function"
    signature = _SIGNATURE.fullmatch(line)
    has_body = "{" in line or (end > number + 1 and lines[number + 1].strip() == "{")
    if signature and has_body and _STATEMENTS.isdisjoint({signature["name"], line.split()[0]}):
        is_callback = re.search(r"=>|\bfunction\b", line.partition("{")[0])
        return None if is_callback else (signature["name"], "function")
    return None


def _block_end(lines: Sequence[str], start: int, stop: int) -> int:
    """Return the end of the statement that starts on a line: what is indented under it, and its closer."""
    depth = len(indentation(lines[start]))
    end = start + 1
    braces = 0
    if lines[start].rstrip().endswith("{"):
        braces = lines[start].count("{") - lines[start].count("}")
    for number in range(start + 1, stop):
        text = lines[number].strip()
        if not text:
            continue
        line_depth = len(indentation(lines[number]))
        continues = line_depth == depth and _CONTINUATION.match(text)
        # Labels and preprocessor lines are at the margin, though the braces around them are open.
        if line_depth <= depth and not continues and not (braces > 0 and _AT_THE_MARGIN.match(text)):
            break
        if continues:
            braces = 1 if text.endswith("{") else 0
        else:
            braces += text.count("{") - text.count("}")
        end = number + 1
    return end


def _below(definition: Definition, floor: int) -> Definition:
    """Keep a definition's comment out of the code above it, whose last lines may look like a comment."""
    return replace(definition, comment_start=max(definition.comment_start, floor))


def _comment_start(lines: Sequence[str], start: int) -> int:
    while start > 0 and _COMMENT.match(lines[start - 1]):
        start -= 1
    return start
