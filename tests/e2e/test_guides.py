"""Each guide's commands print what the guide shows."""

import html
import re
import shutil

import pytest

from tests.support.manual import REPOSITORY, example
from tests.support.server import call, finish

READ = call("read_file", path="shop/cart.py")
FIX = call("edit_file", path="shop/cart.py", old="+ quantity", new="* quantity")
DONE = finish("Multiply each price by its quantity")
# What differs between two runs: ids, times and token counts.
VARYING = re.compile(r"\b[0-9a-f]{7,12}\b|\d+\.\d+s\b|[\d,]+(?= tokens| in\b| out\b)|(?<=tokens=)\d+")


@pytest.fixture
def shop(project):
    del project.env["AGENT_TESTS__COMPARE"]
    project.env["AGENT_SANDBOX__MODE"] = "off"  # Some back ends add a note about themselves.
    shutil.copytree(REPOSITORY / "examples/shop", project.root, dirs_exist_ok=True)
    return project.commit()


def split(console):
    """Return a console block's commands and its output."""
    command = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
    return "".join(command.findall(console)), command.sub("", console)


def run(project, commands, script):
    return project.agent(program=["bash", "-c", f"exec 2>&1\n{commands}"], script=script).stdout


def assert_shows(shown, printed):
    """Compare two outputs, in the first of which `…` stands for any text."""
    shown, printed = (re.sub(r" +$", "", VARYING.sub("#", text), flags=re.M) for text in (shown, printed))
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL), printed


def follow(project, page, script, number=0):
    commands, shown = split(example(page, "console", number))
    assert_shows(shown, run(project, commands, script))


def test_the_quick_start_fixes_shows_and_undoes(shop):
    follow(shop, "quick-start.md", [READ, FIX, DONE])
    follow(shop, "quick-start.md", [], 1)


def test_a_red_build_is_fixed_on_a_branch(shop):
    follow(shop, "fix-a-build.md", [FIX, DONE])


def test_a_model_that_edits_the_tests_is_refused(shop):
    path = "tests/test_checkout.py"
    edits = [
        call("edit_file", path=path, old=old, new=new) for old, new in [("1400", "952"), ("5900", "5203")]
    ]
    follow(shop, "fix-a-build.md", [*edits, finish("The tests pass."), finish("The tests pass.")], 1)


def test_a_fix_without_a_test_is_sent_back_and_then_proved(shop):
    shop.write({"shop/cart.py": shop.read("shop/cart.py").replace("+ quantity", "* quantity")}).commit()
    fix = call("edit_file", path="shop/checkout.py", old="if goods", new="if not cart or goods")
    last = "5900)\n"
    added = "\n    def test_empty_cart(self):\n        self.assertEqual(amount_due({}), 0)\n"
    test = call("edit_file", path="tests/test_checkout.py", old=last, new=last + added)
    done = finish("An empty cart now costs nothing.")
    follow(shop, "fix-an-issue.md", [fix, done, test, done])


def test_a_false_claim_fails_the_ci_step(shop):
    follow(shop, "ci.md", [finish("All tests pass now.")] * 2)


def test_a_fleet_is_fixed(shop):
    for name in ("billing", "orders"):
        shutil.copytree(shop.root, shop.outside / name)
    shop.root = shop.outside
    follow(shop, "fleet.md", [FIX, DONE] * 2)


def test_the_local_guide_shows_the_recorded_run():
    picture = (REPOSITORY / "docs/demo.svg").read_text(encoding="utf-8")
    recorded = " ".join(html.unescape(re.sub("<[^>]*>", "", picture)).split())
    shown = " ".join(example("local-model.md", "console").split())
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), recorded)
