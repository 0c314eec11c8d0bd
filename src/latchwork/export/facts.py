"""What both reports say ahead of the timeline, as plain text."""

from decimal import Decimal
from typing import NamedTuple

from latchwork.export.accounts import Accounts, Charge
from latchwork.export.record import Record
from latchwork.wording import dollars, elapsed, when

CHARGE_COLUMNS = ("Request", "Turn", "In", "Cache read", "Cache write", "Out", "Reserved", "Cost", "Outcome")


class Section(NamedTuple):
    title: str  # ours
    text: str  # anyone's


def figures(record: Record) -> dict[str, str]:
    """In our own words. They are the whole session's, while a result has only its turn's."""
    outcome = record.outcome
    total = outcome.accounts.ledger.session
    return {
        "Verified": "yes" if record.result.verified else "no",
        "Turns": f"{outcome.turn.number if outcome.turn else 0:,}",
        "Requests": f"{len(outcome.accounts.charges):,}",
        "Tokens": f"{'about ' if total.usage.estimated else ''}{total.usage.total_tokens:,}",
        "Cost": "not priced" if total.cost is None else dollars(total.cost),
        "Files changed": f"{len(record.source.changed_files):,}",
        "Last turn": elapsed(record.result.duration_s),
    }


def setting(record: Record) -> str:
    turn = record.outcome.turn
    parts = [record.result.model or turn.model, f"{turn.mode} mode"] if turn else []
    return ", ".join([*parts, f"started {when(record.outcome.began)}"])


def sections(record: Record) -> list[Section]:
    """Those that have anything to say."""
    result, goal, error = record.result, record.outcome.goal, record.result.error
    ending = [f"{result.code}: {error.title}", f"cause: {error.cause}"] if error else []
    ending += [f"next: {step}" for step in error.next_steps] if error else []
    checks = [
        "\n  ".join([f"{'passed' if check.passed else 'FAILED'}: {check.command}", *check.failures])
        for check in result.checks
    ]
    found = {
        "Why it stopped": ending,
        "Task": [] if record.outcome.prompt == goal.objective else [record.outcome.prompt],
        "Objective": [goal.objective],
        "Answer" if error is None else "The model's last words": [result.answer],
        "Checks": checks,
        "Edited tests": result.edited_tests,
        "Known failures": result.known_failures,
        "Denied calls": [f"{call.tool} {call.subject}: {call.reason}" for call in result.denied_calls],
        "Money": _money(record.outcome.accounts),
        "Notes": record.source.notes,
    }
    return [Section(title, text) for title, lines in found.items() if (text := "\n".join(lines)).strip()]


def charge_row(charge: Charge) -> list[str]:
    """In our own words, under CHARGE_COLUMNS."""
    usage = charge.usage
    counts = (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.output_tokens)
    return [
        *(f"{number:,}" for number in (charge.reserved.request, charge.turn, *counts)),
        *map(_amount, (charge.reserved.cost_usd, charge.cost)),
        charge.outcome,
    ]


def _money(accounts: Accounts) -> list[str]:
    ledger = accounts.ledger
    if ledger.cap is None:
        return []
    news = []
    for turn, change in accounts.caps:
        how = "set" if change.previous is None else f"changed from {dollars(change.previous)}"
        by = f" by {change.by}" if change.by else ""
        news.append((turn, f"cap {how} to {dollars(change.max_cost)}{by}"))
    for stop in accounts.stops:
        lifted = f"lifted by {stop.lifted.by}" if stop.lifted else "not lifted"
        news.append((stop.turn, f"stopped at the cap of {_amount(stop.cap)}; {lifted}"))
    totals = {
        "cap": ledger.cap,
        "spent": ledger.spent,
        "reserved": ledger.reserved,
        "unknown": ledger.unknown,
    }
    return [
        ", ".join(f"{name} {dollars(amount)}" for name, amount in totals.items()),
        *(f"turn {turn}: {what}" for turn, what in sorted(news, key=lambda each: each[0])),
    ]


def _amount(amount: Decimal | None) -> str:
    return "-" if amount is None else dollars(amount)
