import re
import shutil
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from latchwork.workspace import blocks
from latchwork.workspace.grep import Query, results
from latchwork.workspace.prefilter import candidates
from tests.support.programs import needs

ENCODINGS = ["cp1252", "utf-16", "utf-16-le", "utf-32", "utf-8", "utf-8-sig"]
WORDS = st.sampled_from(["ask", "ASK", "caf\u00e9", "b", " ", "1", "a.b"])
LINES = st.lists(st.lists(WORDS, max_size=3).map("".join), min_size=1, max_size=4)
ATOMS = [
    "ask",
    "caf",
    "\u00e9",
    "b?",
    ".",
    r"\.",
    r"\b",
    r"\w+",
    "^",
    "$",
    "|",
    "(ask|b)",
    "(?!b)",
    "(?i:Ask)",
    "(1)*",
]


def find(root, pattern="", glob="", ripgrep=None, start=""):
    return [line for _, line in results(Query(str(root), str(root / start), pattern, glob, ripgrep))]


@needs("rg")
@given(
    lines=LINES,
    atoms=st.lists(st.sampled_from(ATOMS), min_size=1, max_size=3),
    end=st.sampled_from(["\n", "\r\n"]),
)
@example(lines=["b", "caf\u00e9"], atoms=["^caf\u00e9$"], end="\r\n")
def test_results_are_the_same_with_and_without_ripgrep(tmp_path, lines, atoms, end):
    pattern = "".join(atoms)
    for encoding in ENCODINGS:
        (tmp_path / encoding).write_bytes("".join(line + end for line in lines).encode(encoding))
    hits = [f"{number}:{line}" for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    expected = [f"{encoding}:{hit}" for encoding in ENCODINGS for hit in hits]
    assert find(tmp_path, pattern) == expected
    assert find(tmp_path, pattern, ripgrep=shutil.which("rg")) == expected


@needs("rg")
def test_ripgrep_rules_out_only_files_that_cannot_match(tmp_path):
    for name, text in {"plain": "ASK", "folded": "a\u017f\u212a", "other": "nothing"}.items():
        (tmp_path / name).write_text(text)
    paths = [str(tmp_path / name) for name in ("plain", "folded", "other")]
    assert list(candidates(paths, "(?i)ask", shutil.which("rg"))) == paths[:2]


def test_a_ripgrep_that_cannot_run_changes_nothing(tmp_path):
    (tmp_path / "f").write_text("ask")
    assert find(tmp_path, "ask", ripgrep=str(tmp_path / "gone")) == ["f:1:ask"]


@pytest.mark.parametrize("block", [1, 2, 5, 9])
def test_lines_are_found_across_block_boundaries(tmp_path, monkeypatch, block):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block)
    (tmp_path / "f").write_bytes(b"ask\r\n\r\nb\nask\n\nask")
    assert find(tmp_path, "^(ask)?$") == ["f:1:ask", "f:2:", "f:4:ask", "f:5:", "f:6:ask"]


def test_an_endless_line_is_searched_in_bounded_memory_and_the_cut_stated(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.write(b"x" * 9000)
        file.seek(100 << 20)
        file.write(b"\nask\n")
    tracemalloc.start()
    try:
        found, peak = find(tmp_path, "ask"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == ["log:1:[only the first 12 MiB of this line were searched]", "log:2:ask"]
    assert peak < 40 << 20


@pytest.mark.parametrize(
    ("glob", "start", "expected"),
    [
        ("*.py", "", ["a.py", "src/b.py"]),
        ("**/*.{py,ts}", "src", ["src/[id]/c.ts", "src/b.py"]),
        ("./src/*.py", "", ["src/b.py"]),
        ("src/*.py", "src", ["src/b.py"]),
        ("src/[id]/*", "", ["src/[id]/c.ts"]),
        ("!src/", "", ["a.py"]),
    ],
)
def test_globs_pick_files_by_name_or_path(tmp_path, glob, start, expected):
    (tmp_path / "src/[id]").mkdir(parents=True)
    for name in ("a.py", "src/b.py", "src/[id]/c.ts"):
        (tmp_path / name).touch()
    assert find(tmp_path, glob=glob, start=start) == expected
