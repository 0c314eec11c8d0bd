import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.command_kinds import named_packages, only_builds, only_reads, only_tests


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("git diff | head -50", "reads"),
        ("cd src && ls 2>&1 >/dev/null", "reads"),
        ("pytest -q | tail", "tests"),
        ("npm ci && npm run build 2>&1", "builds"),
        ("python3 -m pip install -e '.[test]'", "builds"),
        ("echo x > dist/a.js", "by hand"),
        ("git checkout .", "by hand"),
        ("npm ci && sed -i s/a/b/ node_modules/x/index.js", "by hand"),
        ("python3 patch.py", "by hand"),
        ("uv run python patch.py", "by hand"),
    ],
)
def test_the_kind_of_a_command(line, kind):
    kinds = {
        "reads": only_reads(line),
        "tests": only_tests(line) and only_builds(line),
        "builds": only_builds(line),
    }
    assert next((name for name, holds in kinds.items() if holds), "by hand") == kind


@pytest.mark.parametrize(
    ("line", "packages"),
    [
        ("pip install -q 'six>=1' attrs[x] pytest-cov -r dev.txt -e . ./local", ("six", "attrs")),
        ("npm i --no-save @scope/name@2 left-pad", ("@scope/name", "left-pad")),
        ("uv sync --extra test && make install", ()),
        ("pip install -Uqr dev.txt --requirement more.txt --constraint pins.txt six", ("six",)),
        ("uv pip install --python python3.12 --editable lib", ()),
        ("poetry install --only main --without docs --extras cli", ()),
        ("npm i --omit dev --loglevel error -DE left-pad", ("left-pad",)),
    ],
)
def test_the_packages_that_a_command_names(line, packages):
    assert named_packages(line) == packages


@given(
    st.lists(st.sampled_from(["pip", "install", "python", "-m", "git", "a", ">", "&&", "'", "$(", ")", "-r"]))
)
def test_a_line_that_only_reads_installs_nothing(words):
    line = " ".join(words)
    packages = named_packages(line)
    assert not (only_reads(line) and packages)
