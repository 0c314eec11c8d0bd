"""`agent doctor`: what was found, and the exit status that goes with it."""

from pathlib import Path

from latchwork.cli.output.printing import indent_untrusted, print_json, print_line
from latchwork.cli.process import CliContext
from latchwork.cli.stoppable import run_stoppable
from latchwork.config.overrides import ConfigOverrides
from latchwork.runtime.doctor import DoctorFinding, diagnose


def run_doctor(
    context: CliContext, workspace: Path, overrides: ConfigOverrides, *, run_check: bool, as_json: bool
) -> int:
    """Print what each check of the setup finds, and return the exit status of the first problem."""

    async def collect() -> list[DoctorFinding]:
        findings = []
        async for finding in diagnose(workspace, overrides, run_check=run_check):
            findings.append(finding)
            if not as_json:
                _print_finding(context, finding)
        return findings

    findings = run_stoppable(context, collect)
    problem = next((finding.reason for finding in findings if finding.reason), None)
    exit_code = problem.exit_code if problem else 0
    if as_json:
        report = {
            "ok": problem is None,
            "code": problem.code if problem else None,
            "exit_code": exit_code,
            "checks": [_finding_document(finding) for finding in findings],
        }
        print_json(context.stdout, report, indent=2, ensure_ascii=True)
    return exit_code


def _print_finding(context: CliContext, finding: DoctorFinding) -> None:
    # The widths are fixed, because each finding is printed as soon as it is known.
    code = f" [{finding.reason.code}]" if finding.reason else ""
    summary, _, output = finding.detail.partition("\n")
    print_line(context.stdout, f"{finding.status:<5} {finding.name:<9} {summary}{code}")
    if output:
        context.stdout.write_line(indent_untrusted(output))
    for step in finding.next_steps:
        print_line(context.stdout, f"{'':<16}next: {step}")


def _finding_document(finding: DoctorFinding) -> dict[str, object]:
    return {
        "name": finding.name,
        "status": finding.status,
        "detail": finding.detail,
        "code": finding.reason.code if finding.reason else None,
        "next_steps": finding.next_steps,
    }
