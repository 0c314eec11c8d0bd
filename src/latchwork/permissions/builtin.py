"""Recognise the commands that are refused by default, because they publish or destroy git state."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from latchwork.workspace.shell.launchers import Argv, skip_options

PUBLISHES = "publishes"
DESTROYS = "can destroy the user's work or git history"

# Each program is listed with its subcommands that publish, separated by commas.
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
_VALUED_OPTIONS = (
    "-C -F -H -R -w --config --context --cwd --dir --directory --filter --host --manifest-path --prefix "
    "--project --registry --repo --workspace"
)
_FILE_NAME = r"^[.:]|[*?]|\.(?:[a-z]{2,4}|[ch])$"  # This must not match a branch such as release/2.x.
_REMOVERS = ("rm", "mv")
PROGRAMS = (*_PUBLISHING, *_REMOVERS)
_NEEDS_PARSING = re.compile(rf"[$`*?\[{{]|\b(?:{'|'.join(PROGRAMS)})\b")


class Danger(NamedTuple):
    """Why a command is refused by default."""

    name: str  # The start of the command, from which a rule that allows it can be made.
    harm: str


def may_be_dangerous(line: str) -> bool:
    """Return whether the line needs a closer look. Most lines do not, and are never parsed."""
    return bool(_NEEDS_PARSING.search(re.sub(r"""\\\n|["'\\]""", "", line)))


def danger_of(argv: Argv, root: Path) -> Danger | None:
    """Return the harm that this command can do in the workspace `root`, or None if it is not listed."""
    program, rest = argv[0], argv[1:]
    if program in _REMOVERS:
        operands = [word for word in rest if not word.startswith("-")]
        removed = operands if program == "rm" else operands[:-1]
        if any(_affects_git_folder(operand, root) for operand in removed):
            return Danger(" ".join(argv), DESTROYS)
        return None
    if program not in _PUBLISHING or _is_dry_run(rest):
        return None
    if _publishes(program, rest):
        return Danger(_up_to_verb(argv), PUBLISHES)
    if program == "git" and rest and _destroys(rest[0], rest[1:], root):
        return Danger(_up_to_verb(argv), DESTROYS)
    return None


def _up_to_verb(argv: Argv) -> str:
    """Return enough of the command that a rule made of it allows this danger and no other."""
    if argv[1].startswith(("-", "+")):
        return " ".join(argv)
    has_two_verbs = argv[0] in ("gh", "glab") or argv[1] in ("reset", "stash", "branch", "reflog")
    return " ".join(argv[:3] if has_two_verbs else argv[:2])


def _is_dry_run(arguments: Argv) -> bool:
    options = _options(arguments)
    return bool({"--help", "--dry-run"} & set(options)) and "--no-dry-run" not in options


def _publishes(program: str, arguments: Argv) -> bool:
    if program == "git" and arguments[:1] == ("push",):
        return not _has_option(arguments, "n")
    if program == "docker" and "--push" in arguments and {"build", "buildx"} & set(arguments[:1]):
        return True
    words = skip_options(tuple(word for word in arguments if not word.startswith("+")), _VALUED_OPTIONS)
    verb = words[:1]
    second_verb = skip_options(words[1:], _VALUED_OPTIONS)[:1]
    publishing = _PUBLISHING[program].split(",")
    return " ".join(verb) in publishing or " ".join(verb + second_verb) in publishing


def _destroys(verb: str, rest: Argv, root: Path) -> bool:
    first = next(iter(skip_options(rest)), None)
    match verb:
        case "reset":
            return _has_option(rest, "", "--hard")
        case "clean":
            return not _has_option(rest, "n")
        case "checkout":
            return _has_option(rest, "f", "--force") or _checks_out_files(rest, root)
        case "checkout-index":
            return _has_option(rest, "f", "--force")
        case "read-tree":
            return _has_option(rest, "u") and _has_option(rest, "", "--reset")
        case "switch":
            return _has_option(rest, "f", "--force", "--discard-changes")
        case "restore":
            return _has_option(rest, "W", "--worktree") or not _has_option(rest, "S", "--staged")
        case "stash":
            return rest[:1] in (("drop",), ("clear",))
        case "branch":
            return _has_option(rest, "D") or (
                _has_option(rest, "d", "--delete") and _has_option(rest, "f", "--force")
            )
        case "reflog":
            return first in ("expire", "delete", "drop")
        case "worktree":
            return first == "remove" and _has_option(rest, "f", "--force")
        case "update-ref":
            return _has_option(rest, "d")
        case "gc":
            return bool({"--prune=now", "--prune=all"} & set(rest))
        case "prune":
            return not _has_option(rest, "n")
    return verb in ("filter-branch", "filter-repo")


def _checks_out_files(arguments: Argv, root: Path) -> bool:
    # These options make a new branch or resolve a conflict.
    if _has_option(arguments, "bB", "--orphan", "--ours", "--theirs"):
        return False
    if "--" in arguments[:-1] or any(word.startswith("--pathspec-from-file") for word in arguments):
        return True
    operands = [word for word in arguments if not word.startswith("-")]
    return len(operands) > 1 or any(
        re.search(_FILE_NAME, word) or os.path.lexists(root / word) for word in operands
    )


def _options(arguments: Argv) -> Argv:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def _has_option(arguments: Argv, letters: str, *names: str) -> bool:
    """Return whether git is given one of these short or long options.

    Git takes short options in a cluster, and any prefix of a long name.
    """
    for word in _options(arguments):
        if word.startswith("--"):
            if any(name.startswith(word) for name in names):
                return True
            continue
        # The rest of the word after one of these letters is a value, as in `-bfix` or `-enode_modules`.
        cluster = re.match(r"-[^bBcCeos]*.?", word)
        if cluster and set(cluster[0]) & set(letters):
            return True
    return False


def _affects_git_folder(operand: str, root: Path) -> bool:
    """Return whether the operand names the workspace's .git, something in it, or a folder around it."""
    if not re.search(r"[./$]", operand):
        return False
    expanded = re.sub(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\))", lambda _: str(root), operand)
    path = os.path.normpath(expanded if expanded.startswith("/") else f"{root}/{expanded}").rstrip("/")
    folder, _, name = path.rpartition("/")
    top = f"{root}/"
    if name.endswith(".lock"):  # A git that was killed leaves such files behind.
        return False
    if top.startswith(f"{path}/"):
        return expanded.rstrip("/").rpartition("/")[2] not in (".", "..")  # rm itself refuses these.
    if path.startswith(top) and ".git" in path.removeprefix(top).split("/"):
        return True
    return top.startswith(f"{folder}/") and name.startswith(".") and fnmatchcase(".git", name)
