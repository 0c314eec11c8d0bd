"""Which files are tests, or the data that tests compare with, going by their paths."""

import re
from collections.abc import Sequence

from latchwork.workspace.globs import expand_braces, translate

_USUAL = (
    "{test,tests,Tests,__tests__,*_tests,e2e,testFixtures,integrationTest,androidTest}/",
    "{testdata,test_data,test-data,__fixtures__,__mocks__,__snapshots__,golden,goldens}/",
    "{test,tests,test_*,*_test,*_tests}.py",
    "*_test.{go,rs,rb,c,cc,cpp,exs,dart,sh,ts,js}",
    "{test_*,*_spec}.rb",
    "{test,tests,test_*,test-*}.{rs,sh,c,cpp,js,mjs,cjs,ts}",
    "*[.-]{test,spec}.{js,jsx,mjs,cjs,ts,tsx,mts,cts}",
    "*{Test,Tests}.{java,kt,scala,cs,php,swift}",
    "*.{snap,ambr,golden,expected,bats,feature}",
    "*.{golden,expected,approved}.*",
    "{expected,golden}{,_*,-*}.{txt,json,out,csv,xml,html,yaml,yml}",
)


class TestFiles:
    """`globs` replace the usual names. One that starts with `!` keeps files out, of any kind."""

    __test__ = False

    def __init__(self, globs: Sequence[str]) -> None:
        self._counted = matcher([glob for glob in globs if not glob.startswith("!")] or _USUAL)
        self._exempt = matcher([glob[1:] for glob in globs if glob.startswith("!")])

    def holds(self, path: str) -> bool:
        return bool(self._counted.fullmatch(path)) and not self.exempts(path)

    def exempts(self, path: str) -> bool:
        return bool(self._exempt.fullmatch(path))


def matcher(globs: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(_regex(each) for glob in globs for each in expand_braces(glob)) or "(?!)")


def _regex(glob: str) -> str:
    """As in .gitignore: a bare name matches at any depth, and a folder stands for all that it holds."""
    name = glob.rstrip("/")
    anchored = name.removeprefix("./").lstrip("/") if "/" in name else f"**/{name}"
    return translate(anchored) + ("/(?s:.+)" if glob.endswith("/") else "(?:/(?s:.+))?")
