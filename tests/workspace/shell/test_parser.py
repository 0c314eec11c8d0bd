import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.workspace.shell.parser import MAX_LINE, simple_commands

PUSH = ("git", "push")


@pytest.mark.parametrize(
    "line",
    [
        *("a && git push", "a; git push", "a | git push", "a\ngit push # b", "(git push) &", "! git push"),
        *("echo $(git push)", 'echo "`git push`"', "cat <(git push)", "export A=$(git push)"),
        *("echo ${a:-`git push`}", "echo `echo \\`git push\\``", "cat <<E\n`git push`\nE\n"),
        *("for a in b; do git push; done", "if a; then git push; fi", "f() { git push; }"),
        *("A=1 git push", "env -u B A=1 git push", "env -S 'git push'", "/usr/bin/env git push"),
        *("timeout -s KILL 5 git push", "nice -n 5 git push", "time -p git push", "xargs -I {} git push"),
        *("sudo -Eu me git push", "command git push", "exec git push", "find . -exec git push \\;"),
        *("sh -c 'git push'", "bash -o pipefail -lc 'a; git push'", "eval git push", "trap 'git push' EXIT"),
        *("bash <<< 'git push'", "sh <<E\ngit push\nE\n", "cat <<E | git push\nx\nE\n"),
        *("'g'\"it\" p\\ush", "gi\\\nt push", "$'\\x67it' push", "git >log push", "a && git 2>&1 push"),
    ],
)
def test_a_command_is_found_however_it_is_reached(line):
    assert PUSH in [command.argv for command in simple_commands(line)]


@pytest.mark.parametrize(
    "line",
    ["echo 'git push'", "# git push", "command -v git push", "cat <<'E'\n`git push`\nE\n", "sh git push"],
)
def test_text_is_not_a_command(line):
    assert PUSH not in [command.argv for command in simple_commands(line)]


def test_words_that_the_shell_would_expand_are_marked():
    [command] = simple_commands("""/bin/ls $a "$b" *.py {a,b} ~ '$c' "*" \\* {}""")
    assert command.program == "ls"
    assert command.literal == (True, False, False, False, False, False, True, True, True, True)


@pytest.mark.parametrize(
    "line",
    ["echo 'open", "if a; then", 'eval "$a"', "time { a; }", "eval " * 40 + "a", "a" * (MAX_LINE + 1)],
    ids=lambda line: line[:12],
)
def test_what_cannot_be_read_is_marked(line):
    assert not all(command.parsed for command in simple_commands(line))


def test_a_here_document_may_come_before_other_redirections_and_a_pipe():
    commands = simple_commands("python - <<'E' 2>&1 | tail\nprint(1)\nE")
    assert [(command.argv, command.position) for command in commands] == [
        (("python", "-"), 0),
        (("tail",), 22),
    ]


def test_a_long_chain_is_read_whole():
    assert len(simple_commands(" && ".join(["a"] * 3000))) == 3000


@pytest.mark.parametrize(
    ("line", "decides", "shown"),
    [
        ("a && x && b", True, True),
        ("a; x 2>&1", True, True),
        ("a && x >log", True, False),
        ("x && a >log", True, True),
        ("a && x 2>&1 | b", False, False),
        ("(x; a) >log", False, False),
        ("x || a", False, True),
        ("x &", False, True),
        ("! x", False, True),
        ("sh -c x | a", False, False),
    ],
)
def test_a_command_knows_whether_its_status_and_output_get_out(line, decides, shown):
    [command] = [command for command in simple_commands(line) if command.program == "x"]
    assert (command.decides, command.shown) == (decides, shown)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=4))
def test_quoted_words_come_back_as_they_were(words):
    line = shlex.join(["program", *words])
    for source in (line, shlex.join(["sh", "-c", line])):
        command = simple_commands(source)[-1]
        assert command.argv == ("program", *words)
        assert all(command.literal)


@given(st.lists(st.sampled_from([*"a \n'\"`$(){}|&;<>\\=#é\ud800", "sh -c ", "env ", "<<E"])).map("".join))
def test_any_line_gives_commands_with_a_mark_for_each_word(line):
    assert all(len(command.argv) == len(command.literal) > 0 for command in simple_commands(line))


def test_a_broken_line_that_the_grammar_would_read_over_and_over_is_given_up_on():
    line = "&(" * 40_000
    assert [(part.parsed, part.argv) for part in simple_commands(line)] == [(False, (line,))]
