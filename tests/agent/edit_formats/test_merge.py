import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.edit_formats.merge import MergeError, merge

AREA = "def area(w, h):\n    return w + h\n"
NEW_AREA = "def area(w, h):\n    return w * h\n"
HALF = "def half(n):\n    return n / 2\n"
SHAPES = f"{AREA}\n\n{HALF}"
FIXED = f"{NEW_AREA}\n\n{HALF}"
MAIN = '\n\nif __name__ == "__main__":\n    print(half(4))\n'
BOX = """\
class Box:
    # In litres.
    def size(self):
        return 1

    def name(self):
        return "box"
"""
FUNCTIONS = {
    "a.py": "def {}():\n    return {}\n",
    "a.js": "export function {}() {{\n  return {};\n}}\n",
    "a.go": "func {}() int {{\n\treturn {}\n}}\n",
    "a.rb": "def {}\n  {}\nend\n",
}


def merged(original, block, path="a.py", whole=True, removable=()):
    return merge(path, original, block, shown_whole=whole, may_remove=removable.__contains__)


def test_a_block_with_everything_replaces_the_file():
    block = f'"""New."""\n\n{HALF}\n\n{NEW_AREA}'
    assert merged(SHAPES, block) == block


def test_a_whole_file_that_the_reply_indented_is_moved_back():
    assert merged(AREA, "    def area(w, h):\n        return w * h\n") == NEW_AREA


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "# The rest stays as it is.\n",
        "def half(n):\n    ...\n",
        "def half(n):\n    # unchanged\n    pass\n",
        "def half(n): ...  # unchanged\n",
        "result = area(2, 3)\nprint(result)\n",
        "import unittest\nclass TestArea(unittest.TestCase):\n    def test_it(self):\n        area(1, 2)\n",
    ],
)
def test_only_the_function_that_was_really_given_changes(rest):
    assert merged(SHAPES, f"{NEW_AREA}\n{rest}") == FIXED


@pytest.mark.parametrize(
    ("original", "block"),
    [
        (SHAPES + MAIN, FIXED),
        (SHAPES + MAIN, f"{FIXED}\n# ... the main block is unchanged\n"),
        (f"# Licence.\n\n{SHAPES}", FIXED),
        (f"import os\n\n{SHAPES}", f"# ... imports as before\n\n{FIXED}"),
        (f"{AREA}\nregister(area)\n\n{HALF}", FIXED),
        (f"SIZES = [1, 2]\n\n{SHAPES}", f"SIZES = [...]\n\n{FIXED}"),
    ],
)
def test_what_the_block_leaves_out_around_the_functions_is_kept(original, block):
    assert merged(original, block) == original.replace("w + h", "w * h")


def test_an_import_that_the_block_forgot_but_uses_is_kept():
    original = "import os\nimport re\n\n\ndef f():\n    return os, re, 1\n"
    fixed = original.replace("1", "2")
    assert merged(original, fixed.replace("import re\n", "")) == fixed


def test_a_method_is_not_lost_because_another_class_has_its_name():
    bag = "\n\nclass Bag:\n    def size(self):\n        return 5\n"
    name = "\n    def name(self):\n        return 'bag'\n"
    assert merged(BOX + bag + name, BOX + bag.replace("5", "6")) == BOX + bag.replace("5", "6") + name


def test_a_definition_goes_only_when_that_was_asked_and_the_whole_file_was_shown():
    assert merged(SHAPES, NEW_AREA, removable=["half"]) == NEW_AREA
    assert merged(SHAPES, NEW_AREA, removable=["half"], whole=False) == FIXED


def test_a_class_that_goes_takes_its_methods_along():
    assert merged(f"{AREA}\n\n{BOX}", AREA, removable=["Box"]) == AREA


@pytest.mark.parametrize(
    "block",
    [
        "def size(self):\n    return 2\n",
        "    def size(self):\n        return 2\n",
        "class Box:\n    def size(self):\n        return 2\n",
        "class Box:\n    # In litres.\n    def size(self):\n        return 2\n",
    ],
)
def test_a_method_lands_in_its_class(block):
    assert merged(BOX, block) == BOX.replace("1", "2")


def test_a_new_method_joins_the_only_class():
    assert merged(BOX, "def lid(self):\n    return 0\n") == f"{BOX}\n    def lid(self):\n        return 0\n"


def test_a_new_function_goes_beside_its_neighbour_in_the_block():
    helper = "def scale(n):\n    return n\n"
    assert merged(SHAPES, f"{helper}\n{HALF}") == f"{AREA}\n\n{helper}\n\n{HALF}"


def test_a_docstring_that_the_block_omits_is_kept():
    original = SHAPES.replace("h):\n", 'h):\n    """In metres."""\n')
    assert merged(original, NEW_AREA) == original.replace("w + h", "w * h")


def test_a_decorated_function_of_one_line_is_no_stub():
    block = "@cache\ndef area(w, h): return w * h\n"
    assert merged(SHAPES, block) == f"{block}\n\n{HALF}"


@pytest.mark.parametrize(
    ("original", "block", "why"),
    [
        (SHAPES, "    return w * h\n", "no whole function"),
        (SHAPES, f"{NEW_AREA}\nX = 1\n{AREA}", "twice"),
        (SHAPES, "def a():\n    return 1\nX = 1\ndef a():\n    return 2\n", "twice"),
        (BOX + BOX.replace("Box", "Bag"), "def size(self):\n    return 2\n", "several times"),
        (BOX + BOX.replace("Box", "Bag"), "def lid(self):\n    return 2\n", "which class"),
    ],
)
def test_a_block_with_no_clear_place_is_refused(original, block, why):
    with pytest.raises(MergeError, match=why):
        merged(original, block)


def test_a_document_that_was_shown_in_part_is_never_replaced():
    with pytest.raises(MergeError, match="only a part"):
        merged("# Title\nlong\n", "# Title\nuse it well\n", "a.md", whole=False)


def test_imports_are_added_for_the_code_but_not_for_an_example():
    area = "def area(w, h):\n    return math.prod([w, h])\n"
    block = f"import math\nimport sys\nfrom a import area\n\n{area}\nprint(sys.argv)\n"
    assert merged(SHAPES, block) == f"import math\n\n\n{area}\n\n{HALF}"


def test_a_new_constant_brings_its_import_and_the_constants_that_it_uses():
    block = 'import re\nDIGIT = "[0-9]"\nSIZE = re.compile(DIGIT)\ndef area(w, h):\n    return SIZE\n'
    scope = {}
    exec(merged(SHAPES, block), scope)
    assert (scope["area"](1, 2).pattern, scope["half"](4)) == ("[0-9]", 2)


@pytest.mark.parametrize("use", ["", "\nprint(floor(1))\n"], ids=["for other files", "in loose code"])
def test_a_narrower_import_loses_no_name(use):
    original = f"from math import floor\n\n\n{SHAPES}{use}"
    result = merged(original, "from math import prod\n\ndef area(w, h):\n    return prod([w, h])\n")
    assert result.startswith("from math import floor\nfrom math import prod\n")


def test_a_wider_import_replaces_the_old_one():
    block = "from math import floor, prod\n\n\ndef area(w, h):\n    return prod([w, h])\n"
    assert merged(f"from math import floor\n\n\n{SHAPES}", block) == f"{block}\n\n{HALF}"


def test_javascript_never_imports_a_name_twice():
    rest = "\nfunction g() {\n  return b;\n}\n"
    original = f"import {{ a, b }} from './x.js';\n\nfunction f() {{\n  return a;\n}}\n{rest}"
    block = "import { a, c } from './x.js';\n\nfunction f() {\n  return a + c;\n}\n"
    expected = f"import {{ a, b }} from './x.js';\n{block.replace('a, c', 'c')}{rest}"
    assert merged(original, block, "a.js") == expected


def test_a_list_of_exports_may_grow_but_not_shrink():
    f, g, h = (f"function {name}() {{\n  return 1;\n}}\n\n" for name in "fgh")
    original = f"{f}{g}module.exports = {{ f, g }};\n"
    grown = "module.exports = { f, g, h };\n"
    assert merged(original, h + grown, "a.js") == f + g + h + grown
    assert merged(original, f"{f}module.exports = {{ f }};\n", "a.js") == original


def test_go_gets_each_package_once_and_keeps_its_own_name():
    show = "\nfunc Show() {\n\tfmt.Println()\n}\n"
    up = '\nfunc Up() string {\n\treturn fmt.Sprint(strings.ToUpper("main"))\n}\n'
    block = f'package main\n\nimport (\n\t"fmt"\n\t"os"\n\t"strings"\n)\n{up}'
    result = merged(f'package text\n\nimport "fmt"\n{show}', block, "a.go")
    assert result.startswith(f'package text\n\nimport "fmt"\nimport "strings"\n{show}')
    assert result.endswith(up)


def test_a_c_header_is_added_though_no_name_shows_that_it_is_used():
    f = 'int f(void) {\n  return strlen("");\n}\n'
    original = "#include <stdio.h>\n\nint f(void) {\n  return 1;\n}\n"
    result = merged(original, f"#include <string.h>\n{f}", "a.c", whole=False)
    assert result == f"#include <stdio.h>\n#include <string.h>\n\n{f}"


def test_a_rust_impl_does_not_replace_its_struct():
    struct = "struct Box {\n    size: u8,\n}\n"
    impl = "impl Box {\n    fn size(&self) -> u8 {\n        self.size\n    }\n}\n"
    assert merged(struct, impl, "a.rs") == f"{struct}\n\n{impl}"


@given(st.sampled_from(list(FUNCTIONS)), st.lists(st.sampled_from("abcde"), min_size=1, unique=True))
def test_any_choice_of_functions_in_any_order_changes_exactly_those(path, names):
    def source(names, changed):
        return "\n".join(FUNCTIONS[path].format(name, int(name in changed)) for name in names)

    assert merged(source("abcde", ()), source(names, names), path, whole=False) == source("abcde", names)


PIECES = [NEW_AREA, BOX, MAIN, "def size(self):\n", "class Box:\n", "    pass\n", "X = 1\n", "import os\n"]
PIECES += ["# ...\n", "}\n", "function area() {\n", '"""\n', "\n", "@d\n", "\r"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6), st.booleans())
def test_no_block_loses_a_function_that_it_does_not_mention(pieces, whole):
    try:
        result = merged(f"{SHAPES}\n\n{BOX}", "".join(pieces), whole=whole)
    except MergeError as error:
        assert str(error)
    else:
        assert HALF in result
