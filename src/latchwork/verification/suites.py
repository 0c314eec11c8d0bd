"""Tell whether a detected suite is installed, and whether a change calls for it."""

from collections.abc import Sequence

from latchwork.core.events import Suite
from latchwork.workspace.shell.shell import Shell

_PROBE_TIMEOUT = 10
_ENDINGS_BY_LANGUAGE = {
    "python": (".py", ".pyi", ".pyx", "pyproject.toml", "setup.cfg", "requirements.txt"),
    "javascript": (
        ".js",
        ".jsx",
        ".mjs",
        ".cjs",
        ".ts",
        ".tsx",
        ".mts",
        ".cts",
        ".vue",
        ".svelte",
        "package.json",
    ),
    "go": (".go", "go.mod"),
    "rust": (".rs", "Cargo.toml"),
    "jvm": (".java", ".kt", ".kts", ".scala", ".groovy", ".gradle", "pom.xml"),
    "c": (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cmake", "CMakeLists.txt"),
}


async def lacks_tool(suite: Suite, shell: Shell) -> bool:
    """Return whether something that the suite needs is not installed. The model may install it any time."""
    if not suite.probe:
        return False
    result = await shell.run(suite.probe, timeout=_PROBE_TIMEOUT)
    return bool(result.exit_code)


def describe_missing_tool(suite: Suite, suites: Sequence[Suite]) -> str:
    """Return a sentence on what the suite lacks, and on what follows from that."""
    files = "any file"
    if suite.languages and len(suites) > 1:
        files = f"its {' or '.join(suite.languages)} files"
    return (
        f"`{suite.command}` needs {suite.tool}, which is not installed; without it, a change to {files} fails"
    )


def is_affected(suite: Suite, suites: Sequence[Suite], paths: Sequence[str]) -> bool:
    """Return whether a change to one of these files calls for the suite to be run.

    That is so for a file in one of its languages, unless only another suite has the file in its folder.
    """
    if not suite.languages:
        return any(paths)
    for language in suite.languages:
        rivals = [other for other in suites if language in other.languages]
        for path in paths:
            if not path.endswith(_ENDINGS_BY_LANGUAGE.get(language, "")):
                continue
            owners = [other for other in rivals if _contains(other, path)]
            if suite in owners or not owners:
                return True
    return False


def _contains(suite: Suite, path: str) -> bool:
    is_above_workspace = set(suite.folder.split("/")) <= {".", ".."}
    return is_above_workspace or path.startswith(f"{suite.folder}/")
