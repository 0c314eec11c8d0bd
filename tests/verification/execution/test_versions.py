"""What the plugins promise, on each runner that is on PATH and on the other versions that CI installs."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.programs import needs

pytestmark = pytest.mark.anyio

CACHE = Path(os.environ.get("LATCHWORK_CI_CACHE", Path.home() / ".cache/latchwork-ci"))


def versions(usual, *others):
    """Run a test with the usual program, and under `-m versions` with the others that .ci/tools.sh has."""
    programs = {Path(usual).name: usual} | {other: str(CACHE / "versions" / other) for other in others}
    cases = []
    for name, program in programs.items():
        marks = [needs(program)]
        if name in others:
            marks.append(pytest.mark.versions)
        cases.append(pytest.param(shlex.quote(program), id=name, marks=marks))
    return pytest.mark.parametrize("program", cases)


def suite(*outcomes):
    tests = {
        "bad": 'it("bad", () => { throw new Error("boom"); });',
        "ok": 'it("ok", () => {});',
        "later": 'it.skip("later", () => {});',
    }
    return f'describe("sum", () => {{ {" ".join(tests[outcome] for outcome in outcomes)} }});'


async def check_javascript_runner(run, command, config):
    """`config` tells the runner to stop at its first failure."""
    files = {"a.test.js": "syntax error", "b.test.js": suite("bad", "ok", "later"), "c.test.js": suite("bad")}
    result = await run(command, {"package.json": "{}", **config, **files})
    assert set(result.failures) == {"a.test.js", "b.test.js > sum > bad", "c.test.js > sum > bad"}
    assert (result.passes, result.skips) == ({"b.test.js > sum > ok"}, {"b.test.js > sum > later"})
    assert (result.reason, result.explained) == ("2 failed, 1 file did not load", True)
    assert "boom" in result.text
    (run.root / "a.test.js").unlink()
    (run.root / "c.test.js").unlink()
    assert (await run(command, {"b.test.js": suite("ok")})).text == "green: 1 passed"
    assert (await run(command, {"b.test.js": suite("later")})).reason == "ran no test"


@versions("jest", "js-old/node_modules/.bin/jest")
async def test_jest(run, program):
    config = {"jest.config.js": "module.exports = {bail: 1, testEnvironment: 'node'}"}
    await check_javascript_runner(run, f"{program} -i --bail", config)


@versions("vitest", *(f"js-{age}/node_modules/.bin/vitest" for age in ("old", "new", "next")))
async def test_vitest(run, program):
    settings = "globals: true, bail: 1, reporters: ['junit'], outputFile: 'own.xml'"
    await check_javascript_runner(
        run, program, {"vitest.config.mjs": f"export default {{test: {{{settings}}}}}"}
    )
    assert (run.root / "own.xml").exists()


@versions("mocha", "js-old/node_modules/.bin/mocha", "js-next/node_modules/.bin/mocha")
async def test_mocha(run, program):
    command = f"{program} '*.test.js'"
    await check_javascript_runner(run, command, {".mocharc.json": '{"bail": true, "reporter": "json"}'})
    # With an option for node, mocha starts itself again.
    result = await run(f"{command} --no-warnings --parallel -j 2", {"b.test.js": suite("bad", "ok")})
    assert (result.failures, result.passes) == (("b.test.js > sum > bad",), {"b.test.js > sum > ok"})
    unhooked = await run(f"env -u LATCHWORK_REPORTS {command} --no-bail -R dot")
    assert (unhooked.failures, unhooked.passed_count) == (("sum > bad",), 1)
    filtered = await run(f"{command} --grep ok || true", {"a.test.js": "syntax error"})
    assert filtered.failures == ("a.test.js",)
    ended = await run(command, {"a.test.js": 'it("quits", () => process.exit(0))'})
    assert ended.reason == "ended without its closing report"


@versions(sys.executable, "py-old/bin/python")
async def test_pytest(run, program):
    command = f"{program} -m pytest -p no:hypothesispytest -p no:anyio"
    tests = "import pytest\ndef test_bad(): assert 0\ndef test_ok(): pass\ndef test_later(): pytest.skip()\n"
    config = "[pytest]\naddopts = -x -qq\nfilterwarnings = error\n"
    result = await run(command, {"pytest.ini": config, "test_a.py": "import absent", "test_b.py": tests})
    assert result.failures == ("test_a.py", "test_b.py::test_bad")
    assert (result.passes, result.skips) == ({"test_b.py::test_ok"}, {"test_b.py::test_later"})
    assert (result.reason, result.explained) == ("1 failed, 1 file did not load", True)
    assert "FAILED test_a.py (did not load, so none of its tests ran)" in result.text
    assert (await run(f"{command} test_b.py -k ok")).text == "green: 1 passed"


DJANGO = {
    "settings.py": "SECRET_KEY = 'x'\n",
    "manage.py": "from django.core import management\nmanagement.execute_from_command_line()\n",
    "test_a.py": """
from django.test import SimpleTestCase
class A(SimpleTestCase):
    def test_bad(self): self.fail("boom")
    def test_later(self): self.skipTest("no")
    def test_ok(self): pass
class B(SimpleTestCase):
    def test_ok(self): pass
""",
}


@versions(sys.executable, "py-old/bin/python")
async def test_django(run, program):
    manage = f"{program} manage.py test --settings settings"
    for command in (f"{manage} --failfast", f"{program} -m django test --settings settings"):
        result = await run(command, DJANGO)
        assert (result.failures, result.skips) == (("test_a.A.test_bad",), {"test_a.A.test_later"})
        assert result.passes == {"test_a.A.test_ok", "test_a.B.test_ok"}
    assert (await run(f"{manage} -k ok --parallel 2")).passes == {"test_a.A.test_ok", "test_a.B.test_ok"}
    assert (await run(f"{manage} -k absent")).reason == "ran no test"
    assert (await run(manage, {"manage.py": ""})).reason == "ended without its closing report"
