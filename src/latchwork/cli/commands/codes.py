"""The table of exit statuses, for `agent codes` and the manual."""

from typing import Any

from latchwork.cli.output.printing import (
    print_json,
    print_table,
)
from latchwork.cli.process import CliContext
from latchwork.core.errors import ExitReason


def ending_rows() -> list[dict[str, Any]]:
    """Return a description of each exit status, starting with success."""
    rows: list[dict[str, Any]] = [
        {
            "exit_code": 0,
            "code": None,
            "status": "completed",
            "title": "done, and the verdict holds",
            "retryable": False,
        }
    ]
    for reason in ExitReason:
        rows.append(
            {
                "exit_code": reason.exit_code,
                "code": reason.code,
                "status": reason.status,
                "title": reason.title,
                "retryable": reason.retryable,
            }
        )
    return rows


def print_codes(context: CliContext, as_json: bool) -> None:
    if as_json:
        print_json(context.stdout, ending_rows())
        return
    table = [["EXIT", "CODE", "STATUS", "MEANING"]]
    for row in ending_rows():
        retry = " (worth trying again later)" if row["retryable"] else ""
        table.append([f"{row['exit_code']:>4}", row["code"] or "-", row["status"], row["title"] + retry])
    print_table(context.stdout, table)
