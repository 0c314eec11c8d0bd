"""A change of the session's money cap."""

from decimal import Decimal

from latchwork.errors import AgentError, Ending
from latchwork.events import CapChanged
from latchwork.session.ledger import Ledger
from latchwork.wording import dollars


def cap_change(ledger: Ledger, cap: Decimal | None, by: str | None) -> CapChanged | None:
    """What to journal if this turn's money cap is not the session's. A raise needs a name."""
    if cap is None or cap == ledger.cap:
        return None
    is_raise = ledger.cap is not None and cap > ledger.cap
    if ledger.cap is not None and is_raise and not by:
        cause = (
            f"raising the session's money cap from {dollars(ledger.cap)} to {dollars(cap)} needs --by NAME"
        )
        raise AgentError(Ending.USAGE, cause, ["add --by with the name of whoever allows it"])
    return CapChanged(cap, ledger.cap, by, lifts_stop=is_raise and ledger.stopped_at_cap)
