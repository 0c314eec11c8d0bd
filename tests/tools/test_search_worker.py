import re
import shutil
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from latchwork.tools.search_worker import Query, candidates, literals, search
from latchwork.utils import text as text_module
from tests.support.programs import needs

ENCODINGS = ["utf-16", "utf-16-le", "utf-32", "utf-8", "utf-8-sig"]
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


def find(root, pattern, ripgrep=None):
    names = [path.name for path in root.iterdir()]
    return [record.text for record in search(Query(str(root), str(root), names, pattern, ripgrep=ripgrep))]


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
    monkeypatch.setattr(text_module, "BLOCK_BYTES", block)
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
    ("pattern", "expected"),
    [
        (r"def total\(", ["def total("]),
        (r"(?i)a\|b|c", ["a|b", "c"]),
        *((pattern, []) for pattern in ("ab?", r"a\d", "a|", "a{2}", "(?x)a b", "caf\u00e9", "a\nb")),
    ],
)
def test_only_plain_text_counts_as_a_literal(pattern, expected):
    assert literals(pattern) == expected
