import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.workspace.shell.lines import MAX_MISREAD_LINES, require_every_line
from latchwork.workspace.shell.parser import MAX_LINE

STATEMENTS = [
    "{}",
    "{} # it's a comment",
    "\n# only a comment\n{}",
    "true; {}",
    "{} && true",
    "true &&\n  {}",
    "true \\\n  && {}",
    "if true; then\n  {}\nfi",
    "{} <<END\nfalse\nEND",
    "A='a\nfalse\n' {}",
    "false || {};",
]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(STATEMENTS), st.booleans()), min_size=1, max_size=4))
def test_a_script_passes_in_real_bash_only_if_every_line_does(lines):
    script = "".join(form.format("true" if passes else "false") + "\n" for form, passes in lines)
    status = subprocess.run(["bash", "-c", require_every_line(script)], check=False).returncode
    assert status == (0 if all(passes for _, passes in lines) else 1)


@pytest.mark.parametrize("first", ["true | cat | {}", "true | cat | {} # a comment", "{}", "{} >/dev/null"])
@pytest.mark.parametrize(
    "second",
    ["{} 2>&1", "{} && true", "\\{}", "true | cat | {}\ntrue >/dev/null", "{} \\\n  -x >/dev/null"],
)
def test_lines_that_the_grammar_reads_as_one_must_each_pass(first, second):
    for programs, expected in [("true true", 0), ("false true", 1), ("true false", 1)]:
        script = require_every_line(f"{first}\n{second}".format(*programs.split()))
        assert subprocess.run(["bash", "-c", script], check=False).returncode == expected, script


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("true\n" + "\\true\n" * MAX_MISREAD_LINES, 0),
        ("true\n" + "\\true\n" * (MAX_MISREAD_LINES + 1), 127),
        ("false\n" + "true\n" * (MAX_LINE // 5), 127),
    ],
    ids=["at the limit", "too many misread lines", "too long"],
)
def test_a_script_past_a_limit_is_refused_and_never_judged_by_its_last_line(script, status):
    ran = subprocess.run(["bash", "-c", require_every_line(script)], capture_output=True, text=True)
    assert (ran.returncode, "put them in a script file" in ran.stderr) == (status, bool(status))
