import re
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def example(page, language, number=0):
    """A fenced block from a page of the manual."""
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)[number]
