"""report.html: one page with no script, which loads nothing. All that is not ours passes `escaped`."""

import base64
import hashlib
import html
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from latchwork.export import facts
from latchwork.export.accounts import Charge
from latchwork.export.record import Record
from latchwork.export.timeline import Moment, moments
from latchwork.text import printable
from latchwork.wording import counted, ends_of

_MOST_CHARACTERS = 20_000  # of one text; the journal has all of it
_MOST_DIFF_LINES = 1000  # of one file
_OPEN_DIFF_LINES = 60
_FILE_HEADER = re.compile(r"^(?=diff --git )", re.MULTILINE)
_CHART_WIDTH, _CHART_HEIGHT, _WIDEST_BAR = 1000, 160, 60
_PARTS = {
    "cache_read_tokens": "cache read",
    "cache_write_tokens": "cache write",
    "input_tokens": "input",
    "output_tokens": "output",
}


def escaped(text: str) -> str:
    return html.escape(printable(ends_of(text, _MOST_CHARACTERS)))


def html_report(record: Record) -> Iterator[str]:
    session, status = escaped(record.outcome.session), record.result.status
    yield _head(f"Session {session}: {status}")
    yield f'<header><h1>Session <code>{session}</code> <span class="status {status}">{status}</span></h1>'
    yield f'<p class="dim">{escaped(facts.setting(record))}</p></header>\n<dl class="figures">'
    for name, value in facts.figures(record).items():
        yield f"<div><dt>{name}</dt><dd>{value}</dd></div>"
    yield '</dl>\n<div class="facts">'
    for title, text in facts.sections(record):
        yield f'<section><h2>{title}</h2><div class="text">{escaped(text.strip())}</div></section>\n'
    yield "</div>"
    if record.shown_patch:
        yield "<h2>Changes</h2>\n"
        yield from map(_changed_file, filter(None, _FILE_HEADER.split(record.shown_patch)))
    if charges := list(record.outcome.accounts.charges.values()):
        yield "<h2>Tokens per request</h2>\n"
        yield from _chart(charges)
        yield from _table(charges)
    yield '<h2>Timeline</h2>\n<ol class="timeline">\n'
    yield from map(_moment, moments(record))
    yield "</ol></body></html>\n"


def _head(title: str) -> str:
    style = files("latchwork.export").joinpath("report.css").read_text(encoding="utf-8")
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{allowed}'; base-uri 'none'; form-action 'none'"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{style}</style></head><body>\n"
    )


def _changed_file(patch: str) -> str:
    header, _, rest = patch.partition("\n")
    both = header.removeprefix("diff --git ")
    name = both[len(both) // 2 + 1 :].replace("b/", "", 1)  # no renames, so the halves are the same
    about, binary, _ = rest.partition("GIT binary patch\n")
    is_binary = binary and "\n@@" not in about
    lines = [] if is_binary else _hunks(rest)
    kind = next((word for word in ("new", "deleted") if rest.startswith(f"{word} file")), "")
    marks = [kind, "binary" if is_binary else "", "mode changed" if rest.startswith("old mode") else ""]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    counts = f'<span class="more">+{added}</span> <span class="less">-{removed}</span>' if lines else ""
    return (
        f'<details class="file"{" open" if 0 < len(lines) <= _OPEN_DIFF_LINES else ""}><summary>'
        f'<code>{escaped(name)}</code> {counts} <span class="dim">{" ".join(marks)}</span></summary>'
        f"{_diff(lines)}</details>\n"
    )


def _hunks(diff: str) -> list[str]:
    _, start, rest = f"\n{diff}".partition("\n@@")
    return f"@@{rest}".rstrip("\n").split("\n") if start else []


def _diff(lines: list[str]) -> str:
    kinds = {"+": "added", "-": "removed", "@": "hunk"}
    shown = [
        f'<span class="{kinds.get(line[:1], "same")}">{escaped(line.removesuffix(chr(13)))}</span>'
        for line in lines[:_MOST_DIFF_LINES]
    ]
    if left_out := len(lines) - len(shown):
        shown.append(f'<span class="hunk">… {counted(left_out, "more line")}</span>')
    return f'<pre class="diff">{"".join(shown)}</pre>' if shown else ""


def _chart(charges: Sequence[Charge]) -> Iterator[str]:
    most = max(charge.usage.total_tokens for charge in charges)
    pitch = min(_WIDEST_BAR, _CHART_WIDTH / len(charges))
    width = pitch * 0.8 if pitch > 4 else pitch
    keys = "".join(f'<span class="key {part}">{name}</span>' for part, name in _PARTS.items())
    yield f'<figure><figcaption><span class="dim">{most:,} tokens</span><span>{keys}</span></figcaption>'
    yield f'<svg viewBox="0 0 {_CHART_WIDTH} {_CHART_HEIGHT}" preserveAspectRatio="none" role="img" '
    yield 'aria-label="Tokens of each request; the table below has the figures">\n'
    for index, charge in enumerate(charges):
        reserved, top = charge.reserved, float(_CHART_HEIGHT)
        who = escaped(f"{reserved.agent} {reserved.model}".strip())
        yield f"<g><title>Request {reserved.request}, {who}: {charge.usage.total_tokens:,} tokens</title>"
        for part in _PARTS:
            if height := getattr(charge.usage, part) / (most or 1) * _CHART_HEIGHT:
                top -= height
                place = f'x="{index * pitch:.2f}" y="{top:.1f}" width="{width:.2f}" height="{height:.1f}"'
                yield f'<rect class="{part}" {place}/>'
        yield "</g>\n"
    yield "</svg></figure>\n"


def _table(charges: Sequence[Charge]) -> Iterator[str]:
    yield f"<details><summary>{counted(len(charges), 'request')} in figures</summary>"
    yield '<div class="wide"><table>'
    yield f"<tr>{''.join(f'<th>{name}</th>' for name in facts.CHARGE_COLUMNS)}</tr>\n"
    for charge in charges:
        yield f"<tr>{''.join(f'<td>{cell}</td>' for cell in facts.charge_row(charge))}</tr>\n"
    yield "</table></div></details>\n"


def _moment(moment: Moment) -> str:
    heading = [
        f'<span class="agent">{escaped(moment.agent)}</span>' if moment.agent else "",
        f"<b>{escaped(moment.title)}</b>",
        f"<code>{escaped(moment.subject)}</code>" if moment.subject else "",
        "" if moment.tokens is None else f'<span class="dim">{moment.tokens:,} tokens</span>',
    ]
    line = " ".join(filter(None, heading))
    folded = "".join(
        f"<h3>{label}</h3><pre>\n{escaped(text)}</pre>" for label, text in moment.folded if text.strip()
    )
    parts = [
        f"<details><summary>{line}</summary>{folded}</details>" if folded else f"<p>{line}</p>",
        f'<div class="text">{escaped(moment.text.strip())}</div>' if moment.text.strip() else "",
        _diff(_hunks(moment.diff)),
    ]
    kind = f"{moment.tone} nested" if moment.agent else moment.tone
    return f'<li class="{kind}"><time>{moment.clock}</time><div>{"".join(parts)}</div></li>\n'
