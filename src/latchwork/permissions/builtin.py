"""Commands that are refused unless a rule allows them: they publish, or destroy the user's git state."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from latchwork.permissions.commands import Argv
from latchwork.workspace.shell_syntax import skip_options

PUBLISHES = "publishes"
DESTROYS = "can destroy the user's work or git history"

# Each program with the subcommands, separated by commas, that send something out for good.
_PUBLISHING = {
    **dict.fromkeys(("npm", "pnpm"), "publish,unpublish,deprecate"),
    **dict.fromkeys(("bun", "deno", "jsr", "lerna", "changeset", "vsce", "gradle", "gradlew"), "publish"),
    **dict.fromkeys(("uv", "poetry", "hatch", "flit", "pdm", "rye"), "publish"),
    **dict.fromkeys(("docker", "podman", "buildah"), "push,image push,manifest push,compose push"),
    **dict.fromkeys(("mvn", "mvnw"), "deploy,clean deploy,release:perform"),
    **dict.fromkeys(("dart", "flutter"), "pub publish"),
    "yarn": "publish,npm publish",
    "cargo": "publish,yank",
    "maturin": "publish,upload",
    "twine": "upload",
    "gem": "push,yank",
    "helm": "push",
    "nuget": "push",
    "dotnet": "nuget push",
    "mix": "hex.publish",
    "git": "push,send-pack,send-email,lfs push,subtree push,svn dcommit",
    "glab": "mr create,mr merge,release create,repo create,repo delete",
    "gh": "pr create,pr merge,pr close,pr comment,pr review,issue create,issue close,issue comment,"
    "issue delete,release create,release upload,release edit,release delete,repo create,repo delete,"
    "repo edit,repo sync,gist create,workflow run",
}
_VALUED = (
    "-C -F -H -R -w --config --context --cwd --dir --directory --filter --host --manifest-path --prefix "
    "--project --registry --repo --workspace"
)
_LIKE_A_FILE = r"^[.:]|[*?]|\.(?:[a-z]{2,4}|[ch])$"  # and unlike a branch such as release/2.x
_REMOVERS = ("rm", "mv")
PROGRAMS = (*_PUBLISHING, *_REMOVERS)
_WORTH_READING = re.compile(rf"[$`*?\[{{]|\b(?:{'|'.join(PROGRAMS)})\b")


class Danger(NamedTuple):
    name: str  # the start of the command, for the rule that would allow it
    harm: str


def may_be_dangerous(line: str) -> bool:
    """A quick look, which spares most lines the parser."""
    return bool(_WORTH_READING.search(re.sub(r"""\\\n|["'\\]""", "", line)))


def danger_of(argv: Argv, root: Path) -> Danger | None:
    program, rest = argv[0], argv[1:]
    if program in _REMOVERS:
        operands = [word for word in rest if not word.startswith("-")]
        doomed = operands if program == "rm" else operands[:-1]
        return Danger(" ".join(argv), DESTROYS) if any(_holds_git(each, root) for each in doomed) else None
    if program not in _PUBLISHING or _only_shows(rest):
        return None
    if _publishes(program, rest):
        return Danger(_up_to_verb(argv), PUBLISHES)
    if program == "git" and rest and _destroys(rest[0], rest[1:], root):
        return Danger(_up_to_verb(argv), DESTROYS)
    return None


def _up_to_verb(argv: Argv) -> str:
    """Enough of the command that a rule made of it opens this danger and no other."""
    words = 3 if argv[0] in ("gh", "glab") or argv[1] in ("reset", "stash", "branch", "reflog") else 2
    return " ".join(argv if argv[1].startswith(("-", "+")) else argv[:words])


def _only_shows(arguments: Argv) -> bool:
    options = _options(arguments)
    return bool({"--help", "--dry-run"} & set(options)) and "--no-dry-run" not in options


def _publishes(program: str, arguments: Argv) -> bool:
    if program == "git" and arguments[:1] == ("push",):
        return not _has(arguments, "n")
    if program == "docker" and "--push" in arguments and {"build", "buildx"} & set(arguments[:1]):
        return True
    words = skip_options(tuple(word for word in arguments if not word.startswith("+")), _VALUED)
    verbs = {" ".join(words[:1]), " ".join((*words[:1], *skip_options(words[1:], _VALUED)[:1]))}
    return bool(verbs & set(_PUBLISHING[program].split(",")))


def _destroys(verb: str, rest: Argv, root: Path) -> bool:
    first = next(iter(skip_options(rest)), "")
    match verb:
        case "reset":
            return _has(rest, "", "--hard")
        case "clean":
            return not _has(rest, "n")
        case "checkout":
            return _has(rest, "f", "--force") or _checks_out_files(rest, root)
        case "checkout-index":
            return _has(rest, "f", "--force")
        case "read-tree":
            return _has(rest, "u") and _has(rest, "", "--reset")
        case "switch":
            return _has(rest, "f", "--force", "--discard-changes")
        case "restore":
            return _has(rest, "W", "--worktree") or not _has(rest, "S", "--staged")
        case "stash":
            return rest[:1] in (("drop",), ("clear",))
        case "branch":
            return _has(rest, "D") or (_has(rest, "d", "--delete") and _has(rest, "f", "--force"))
        case "reflog":
            return first in ("expire", "delete", "drop")
        case "worktree":
            return first == "remove" and _has(rest, "f", "--force")
        case "update-ref":
            return _has(rest, "d")
        case "gc":
            return bool({"--prune=now", "--prune=all"} & set(rest))
        case "prune":
            return not _has(rest, "n")
    return verb in ("filter-branch", "filter-repo")


def _checks_out_files(arguments: Argv, root: Path) -> bool:
    if _has(arguments, "bB", "--orphan", "--ours", "--theirs"):  # a new branch, or settling a conflict
        return False
    if "--" in arguments[:-1] or any(word.startswith("--pathspec-from-file") for word in arguments):
        return True
    operands = [word for word in arguments if not word.startswith("-")]
    return len(operands) > 1 or any(
        re.search(_LIKE_A_FILE, word) or os.path.lexists(root / word) for word in operands
    )


def _options(arguments: Argv) -> Argv:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def _has(arguments: Argv, letters: str, *names: str) -> bool:
    """Git takes letters in a cluster, and any start of a long name."""
    for word in _options(arguments):
        if word.startswith("--"):
            if any(name.startswith(word) for name in names):
                return True
        # After one of these letters comes its value: `-bfix`, `-enode_modules`.
        elif (cluster := re.match(r"-[^bBcCeos]*.?", word)) and set(cluster[0]) & set(letters):
            return True
    return False


def _holds_git(operand: str, root: Path) -> bool:
    """Whether it names the workspace's .git, something in it, or a folder around it."""
    if not re.search(r"[./$]", operand):
        return False
    spelt = re.sub(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\))", lambda _: str(root), operand)
    path = os.path.normpath(spelt if spelt.startswith("/") else f"{root}/{spelt}").rstrip("/")
    folder, _, name = path.rpartition("/")
    top = f"{root}/"
    if name.endswith(".lock"):  # left by a git that was killed
        return False
    if top.startswith(f"{path}/"):
        return spelt.rstrip("/").rpartition("/")[2] not in (".", "..")  # rm itself refuses these
    if path.startswith(top) and ".git" in path.removeprefix(top).split("/"):
        return True
    return top.startswith(f"{folder}/") and name.startswith(".") and fnmatchcase(".git", name)
