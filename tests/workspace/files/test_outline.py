from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.workspace.files.outline import imports, outline, walk


def spans(path, text):
    return {each.name: (each.start, each.end) for each in walk(outline(path, text.split("\n")))}


def test_python_definitions_cover_their_decorators_and_know_their_comments():
    lines = ["LIMIT = 3", "# Why.", "@cache", "def area(r):", '    """Doc."""', "    return r"]
    limit, area = outline("a.py", lines)
    assert (limit.name, limit.kind, area.kind) == ("LIMIT", "value", "function")
    assert (area.comment_start, area.start, area.body_start, area.docstring_end, area.end) == (1, 2, 4, 5, 6)


def test_a_property_and_its_setter_are_one_member():
    text = "class A:\n  @property\n  def x(self):\n    return 1\n  @x.setter\n  def x(self, v):\n    pass"
    assert spans("a.py", text) == {"A": (0, 7), "x": (1, 7)}


def test_python_that_does_not_parse_is_read_by_its_indentation():
    assert spans("a.py", "def a(:\n    return 1\n\ndef b():\n    return 2") == {"a": (0, 2), "b": (3, 5)}


def test_a_lone_carriage_return_is_not_a_line():
    assert spans("a.py", 'A = """\r\r\r"""\ndef b():\r\n    pass\r\n') == {"A": (0, 1), "b": (1, 3)}


@pytest.mark.parametrize(
    ("path", "header", "name"),
    [
        ("a.js", "export default async function load(url) {", "load"),
        ("a.js", "const load = async (url) => {", "load"),
        ("a.js", "exports.load = function (url) {", "exports.load"),
        ("a.js", "Cart.prototype.load = (url) => {", "Cart.prototype.load"),
        ("a.js", "test('it loads', () => {", "it loads"),
        ("a.go", "func Load(url string) (int, error) {", "Load"),
        ("a.go", "func (s *Stack) Push(n int) {", "Stack.Push"),
        ("a.go", "func (s *Stack[K, V]) Push(n V) {", "Stack.Push"),
        ("a.rs", "pub(crate) fn load<'a>(url: &'a str) {", "load"),
        ("a.rs", "impl<T> Stack<T> {", "impl.Stack"),
        ("a.rs", "impl Display for Stack {", "Display.Stack"),
        ("a.c", "static char *load(const char *url) {", "load"),
        ("a.sh", "load() {", "load"),
    ],
)
def test_a_definition_in_braces_is_found_by_its_header(path, header, name):
    assert spans(path, f"{header}\n  work();\n}}\nwork();") == {name: (0, 3)}


@pytest.mark.parametrize("header", ["if (ready) {", "for (const a of b) {", "items.forEach((a) => {"])
def test_a_statement_defines_nothing(header):
    assert spans("a.js", f"{header}\n  work();\n}}") == {}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.go", "func f() {\nouter:\n\tfor {\n\t}\n}"),
        ("a.go", "func f() string {\n\treturn `\nfunc g() {\n}\n`\n}"),
        ("a.js", "function f() {\n  return `\n<p>\n`;\n}"),
        ("a.js", "function f() {\n// old();\n  run();\n}"),
        ("a.js", "function f() {\n/*\nfunction g() {\n}\n*/\n}"),
        ("a.c", "int f(void)\n{\n#ifdef A\n  a();\n#endif\n}"),
    ],
)
def test_text_at_the_margin_does_not_end_a_function(path, text):
    assert spans(path, text) == {"f": (0, text.count("\n") + 1)}


def test_a_backtick_in_a_comment_or_a_string_hides_nothing():
    text = "// a ` mark\nfunction f() {\n  return '`';\n}\nfunction g() {\n  return `x`;\n}"
    assert spans("a.js", text) == {"f": (1, 4), "g": (4, 7)}


def test_imports_span_their_lines_and_are_never_found_in_a_docstring():
    lines = ['"""Doc.', "use it like this:", "import a", '"""', "from b import (", "    c,", ")", "import d"]
    assert imports(lines) == [range(4, 7), range(7, 8)]


def test_a_file_that_is_not_code_has_no_definitions():
    assert spans("notes.md", "def a():\n    pass") == {}


LINES = [
    *("def a():", "class B:", "    def c(self):", "        pass", "    return 1", "X = 1", "@d", "    @d"),
    *("function e() {", "class F {", "  g() {", "  }", "}", "{", "func (s *S) H() {", "label:"),
    *("# note", "    # note", "// note", "/*", " * b", "*/", '"""', "`", "", "\r", "import a"),
]


@given(st.sampled_from(["a.py", "a.js", "a.go"]), st.lists(st.sampled_from(LINES) | st.text("a(:{ \r\0")))
def test_definitions_are_in_order_and_never_share_a_line(path, lines):
    found = outline(path, lines)
    for each in walk(found):
        assert 0 <= each.comment_start <= each.start < each.end <= len(lines)
        assert all(each.start < member.start and member.end <= each.end for member in each.members)
    for scope in (found, *(each.members for each in found)):
        assert all(above.end <= below.comment_start for above, below in pairwise(scope))
