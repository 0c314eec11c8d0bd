"""`agent doctor`: what was found, and the exit status that goes with it."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path

from latchwork.cli.diagnosis import Finding, diagnose
from latchwork.cli.invocation import Invocation
from latchwork.cli.safe import inert_json, one_line
from latchwork.config.given import Given


def examine(invocation: Invocation, workspace: Path, given: Given, as_json: bool) -> int:
    findings = asyncio.run(_collect(diagnose(workspace, given), None if as_json else invocation))
    first = next((finding.ending for finding in findings if finding.ending), None)
    exit_code = first.exit_code if first else 0
    if as_json:
        report = {
            "ok": first is None,
            "code": first.code if first else None,
            "exit_code": exit_code,
            "checks": [_record(finding) for finding in findings],
        }
        invocation.stdout.write(inert_json(json.dumps(report, indent=2)) + "\n")
    return exit_code


async def _collect(coming: AsyncIterator[Finding], shown_on: Invocation | None) -> list[Finding]:
    findings = []
    async for finding in coming:
        findings.append(finding)
        if shown_on:
            shown_on.stdout.write(_lines(finding))
    return findings


def _lines(finding: Finding) -> str:
    code = f" [{finding.ending.code}]" if finding.ending else ""
    lines = [f"{finding.status:<5} {finding.name:<9} {finding.detail}{code}"]
    lines += [f"{'':<16}next: {step}" for step in finding.next_steps]
    return "".join(one_line(line) + "\n" for line in lines)


def _record(finding: Finding) -> dict[str, object]:
    return {
        "name": finding.name,
        "status": finding.status,
        "detail": finding.detail,
        "code": finding.ending.code if finding.ending else None,
        "next_steps": finding.next_steps,
    }
