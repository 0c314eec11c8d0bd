"""Find the command that another one starts, from the words of the outer command.

A wrapper, such as `sudo` or `sh -c`, runs its arguments as they are. A launcher, such as `npx`, `uv run` or
`python -m`, looks a program up by name in a package or an environment.
"""

import re

Argv = tuple[str, ...]

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
# These run the rest of their arguments. Each is listed with its options that take a value.
WRAPPERS = {
    "builtin": "",
    "busybox": "",
    "command": "",
    "coproc": "",
    "doas": "-u -C",
    "env": "-a -u -C --argv0 --unset --chdir",
    "exec": "-a",
    "ionice": "-c -n --class --classdata",
    "nice": "-n --adjustment",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e --input --output --error",
    "sudo": "-u -g -h -p -r -t -C -D -R -T -U --user --group --host --prompt --chdir",
    "time": "-f -o --format --output",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -n -s -E -I -L -P --arg-file --delimiter --max-args --max-chars --max-procs",
}
# These run some of their arguments too, but each has a syntax of its own for saying which.
IRREGULAR_WRAPPERS = {
    *("caffeinate", "chroot", "chrt", "compgen", "csh", "entr", "faketime", "fakeroot", "fish", "flock"),
    *("hyperfine", "ltrace", "mapfile", "nsenter", "parallel", "prlimit", "readarray", "runuser", "script"),
    *("setarch", "strace", "su", "taskset", "tcsh", "unbuffer", "unshare", "valgrind", "watch"),
}
_NO_WORDS = slice(0)

_PYTHON = re.compile(r"(python|pypy)[\d.]*|py")
_PYTHON_MANAGERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "rye", "pipx", "pixi", "conda"}
_NODE_LAUNCHERS = {"npx", "bunx", "pnpx", "c8", "nyc", "xvfb-run"}
NODE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}

# Each of these lists the options that take a value.
_PYTHON_OPTIONS = (
    "-p -n -C -w --python --with --with-requirements --with-editable --extra --group --package --project "
    "--directory --env-file --from --name --spec --index --index-url --cache-dir --config-file"
)
_COVERAGE_OPTIONS = "--source --rcfile --include --omit"
NODE_OPTIONS = "-C -F -p --prefix --cwd --dir --filter --workspace --package"


def skip_options(words: Argv, valued: str = "") -> Argv:
    """Return `words` from the first that is not an option. `valued` lists the options that take a value."""
    takes_value = valued.split()
    index = 0
    while index < len(words) and words[index].startswith("-"):
        word = words[index]
        if word == "--":
            return words[index + 1 :]
        index += 2 if _needs_next_word(word, takes_value) else 1
    return words[index:]


def _needs_next_word(option: str, takes_value: list[str]) -> bool:
    if option in takes_value:
        return True
    if option.startswith("--"):
        return False
    # In a cluster such as `-Eu`, the first letter that takes a value takes the rest of the word if any.
    for index, letter in enumerate(option[1:], start=2):
        if f"-{letter}" in takes_value:
            return index == len(option)
    return False


def wrapped_words(argv: Argv) -> slice:
    """Return where in `argv` the command is that a wrapper runs. The slice is empty if there is none."""
    program, arguments = argv[0].rpartition("/")[2], argv[1:]
    if program not in WRAPPERS or (program == "command" and arguments[:1] in (("-v",), ("-V",))):
        return _NO_WORDS
    start = len(argv) - len(skip_options(arguments, WRAPPERS[program]))
    if program == "timeout":
        start += 1  # The duration comes first.
    assignment = r"[^=$`]+=" if program == "env" else r"\w+="
    while start < len(argv) and re.match(assignment, argv[start]):
        start += 1
    return slice(start, None)


def script_words(argv: Argv) -> slice:
    """Return where in `argv` the words are that the program runs as shell source, as `eval` does."""
    program, arguments = argv[0].rpartition("/")[2], argv[1:]
    start = 2 if arguments[:1] == ("--",) else 1
    if program == "eval":
        return slice(start, None)
    if program == "trap" and len(argv) > start + 1 and not argv[start].startswith("-"):
        return slice(start, start + 1)
    if program == "env" and arguments[:1] in (("-S",), ("--split-string",)):
        return slice(2, None)
    if program in SHELLS:
        options, operands = _split_shell_options(arguments)
        if "c" in options:
            start = len(argv) - len(operands)
            return slice(start, start + 1)
    return _NO_WORDS


def find_actions(argv: Argv) -> list[slice]:
    """Return where the commands are that `find` runs with `-exec` and its like."""
    actions = []
    start = None
    for index, word in enumerate(argv):
        if start is None:
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                start = index + 1
        elif word == ";" or (word == "+" and argv[index - 1] == "{}"):
            actions.append(slice(start, index))
            start = None
    if start is not None:
        actions.append(slice(start, None))
    return [action for action in actions if argv[action]]


def placeholder(argv: Argv) -> str | None:
    """Return the text that `find` or `xargs` replaces in the command that it runs."""
    program = argv[0].rpartition("/")[2]
    if program == "find":
        return "{}"
    if program == "xargs":
        for option, following in zip(argv[1:], (*argv[2:], None), strict=False):
            match = re.fullmatch(r"-[0oprtx]*I(.*)", option)
            if match:
                return match[1] or following
            match = re.fullmatch(r"(?:-[0oprtx]*i|--replace=?)(.*)", option)
            if match:
                return match[1] or "{}"
    return None


def reads_commands(argv: Argv) -> bool:
    """Return whether the program runs commands that it reads from its input or from another stream."""
    program, arguments = argv[0].rpartition("/")[2], argv[1:]
    if program in ("source", "."):
        return any(map(is_stream, skip_options(arguments)[:1]))
    if program not in SHELLS or arguments[:1] in (("--version",), ("--help",)):
        return False
    options, operands = _split_shell_options(arguments)
    if "c" in options or arguments == ("-n",):
        return False
    return "s" in options or not operands or is_stream(operands[0])


def is_stream(path: str) -> bool:
    """Return whether reading `path` may give the output of another command."""
    return path.startswith(("<(", "/dev/std", "/dev/fd/", "/proc/"))


def renames_commands(argv: Argv) -> bool:
    """Return whether the command makes a name stand for another program."""
    if argv[0] == "alias":
        return any("=" in word for word in argv)
    return argv[0] == "hash" and any(re.match(r"-\w*p", word) for word in argv)


def splits_string(argv: Argv) -> bool:
    """Return whether this is `env` with any spelling of `-S`, which splits a value into a command."""
    is_env = argv[0].rpartition("/")[2] == "env"
    return is_env and any(re.match(r"-[iv0]*S|--sp", word) for word in argv)


def _split_shell_options(arguments: Argv) -> tuple[str, Argv]:
    """Return the letters of a shell's short options, and its operands."""
    letters = ""
    index = 0
    while index < len(arguments) and arguments[index].startswith(("-", "+")):
        option = arguments[index]
        index += 1
        if option in ("-", "--"):
            break
        if option in ("--rcfile", "--init-file"):
            index += 1
        elif not option.startswith("--"):
            letters += option[1:]
            index += option.lower().count("o")  # Each `o` takes a word, wherever it is in the cluster.
    return letters, arguments[index:]


def program_name(word: str) -> str:
    """Return a program's name without its folder, its `@version` or a JavaScript extension."""
    return re.sub(r"(@.*|\.[cm]?js)$", "", word.rpartition("/")[2])


def launched_command(argv: Argv) -> Argv:
    """Return the command that `argv` starts by name, or an empty tuple if `argv` is not a launcher."""
    program, arguments = program_name(argv[0]), argv[1:]
    if _PYTHON.fullmatch(program):
        return _python_module(arguments)
    if program in _PYTHON_MANAGERS:
        words = skip_options(arguments, _PYTHON_OPTIONS)
        if words[:2] == ("tool", "run"):
            words = words[1:]
        return skip_options(words[1:], _PYTHON_OPTIONS) if words[:1] == ("run",) else ()
    if program == "coverage" and arguments[:1] == ("run",):
        return skip_options(arguments[1:], _COVERAGE_OPTIONS)
    if program == "uvx":
        return skip_options(arguments, _PYTHON_OPTIONS)
    if program in _NODE_LAUNCHERS:
        return skip_options(arguments, _node_options(program))
    if program in NODE_MANAGERS or program == "bundle":
        return _package_program(program, arguments)
    return ()


def script_command(argv: Argv) -> Argv:
    """Return the script that `argv` runs and its arguments, as in `python manage.py test` or `npm run x`.

    The result is empty if `argv` runs no script. Unlike a launched command, a script may have any name.
    """
    program, arguments = program_name(argv[0]), argv[1:]
    if _PYTHON.fullmatch(program):
        options, words = _split_python_options(arguments)
        return () if "-c" in options else words
    if program in ("node", "nodejs"):
        return skip_options(arguments, NODE_OPTIONS)
    if program == "npm":
        words = skip_options(arguments, _node_options(program))
        if words[:1] == ("run",):
            return skip_options(words[1:], _node_options(program))
    return ()


def _split_python_options(arguments: Argv) -> tuple[Argv, Argv]:
    words = skip_options(arguments, "-W -X")
    return arguments[: len(arguments) - len(words)], words


def _python_module(arguments: Argv) -> Argv:
    options, _ = _split_python_options(arguments)
    for index, option in enumerate(options):
        if option == "-c":
            break
        # The option may end a cluster, and the module may be attached to it: `-um pytest`, `-mpytest`.
        match = re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", option)
        if match:
            rest = arguments[index + 1 :]
            return (match[1], *rest) if match[1] else rest
    return ()


def _node_options(program: str) -> str:
    # For npm, `-w` names a workspace. For pnpm it takes no value.
    return f"{NODE_OPTIONS} -w" if program in ("npm", "npx") else NODE_OPTIONS


def _package_program(manager: str, arguments: Argv) -> Argv:
    options = _node_options(manager)
    words = skip_options(arguments, options)
    if words[:1] in (("exec",), ("dlx",), ("x",)):
        return skip_options(words[1:], options)
    if manager == "npm":
        return ()
    # The others also run an installed program as `yarn run jest` or just `yarn jest`.
    return skip_options(words[1:], options) if words[:1] == ("run",) else words
