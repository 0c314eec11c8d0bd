"""The table of endings, for `agent codes` and the manual."""

import json

from latchwork.errors import Ending


def ending_rows() -> list[dict[str, object]]:
    success: dict[str, object] = {
        "exit_code": 0,
        "code": None,
        "status": "completed",
        "title": "done, and the verdict holds",
        "retryable": False,
    }
    return [success] + [
        {
            "exit_code": each.exit_code,
            "code": each.code,
            "status": each.status,
            "title": each.title,
            "retryable": each.worth_retrying,
        }
        for each in Ending
    ]


def codes_text(*, as_json: bool) -> str:
    rows = ending_rows()
    if as_json:
        return json.dumps(rows) + "\n"
    lines = [f"EXIT  {'CODE':<29} {'STATUS':<11} MEANING"]
    for row in rows:
        retry = " (worth trying again later)" if row["retryable"] else ""
        lines.append(
            f"{row['exit_code']:>4}  {row['code'] or '-':<29} {row['status']:<11} {row['title']}{retry}"
        )
    return "\n".join([*lines, ""])
