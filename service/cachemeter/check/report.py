"""What a check says, as data, as text and as annotations for GitHub Actions."""

from collections.abc import Iterator
from textwrap import fill
from typing import Literal

from msgspec import Struct

from cachemeter.diagnosis.report import CauseName, How
from cachemeter.words import counted, dollars, percent

WIDTH = 100


class RequestForecast(Struct):
    """The counts are estimates, from the request's bytes."""

    request: int  # counted from 1
    file: str | None
    file_line: int | None
    model: str
    read_tokens: int
    written_tokens: int
    uncached_tokens: int


class CheckFinding(Struct):
    """One finding. `request` is the first that has it, and `line` and `column` are in that request's block."""

    cause: CauseName | Literal["marker_refused"]
    block: str | None
    request: int
    requests: int
    explanation: str
    fix: str
    how: How | None = None
    line: int | None = None
    column: int | None = None
    lost_tokens: int = 0  # in each of those requests, on average
    usd_per_1000_calls: float | None = None
    before: str | None = None  # the text around the change, only when it is asked for
    after: str | None = None


class CheckReport(Struct):
    requests: list[RequestForecast]
    findings: list[CheckFinding]
    notes: list[str]


def as_text(report: CheckReport) -> str:
    rows = report.requests
    read = sum(row.read_tokens for row in rows)
    share = read / (read + sum(row.written_tokens + row.uncached_tokens for row in rows) or 1)
    verdict = counted(len(report.findings), "finding") if report.findings else "No findings"
    paragraphs = ["\n".join(_finding_lines(each, rows[each.request - 1])) for each in report.findings]
    paragraphs += [fill(note, WIDTH) for note in report.notes]
    if len(rows) == 1:
        paragraphs.append(f"{verdict} in the markers of 1 request. Nothing was compared.")
    else:
        paragraphs.append(
            f"{verdict} in {len(rows):,} requests. The cache would serve {percent(share)} of their tokens."
        )
    return "\n\n".join(paragraphs)


def _finding_lines(finding: CheckFinding, row: RequestForecast) -> Iterator[str]:
    source = f"{row.file}, line {row.file_line}" if row.file else f"request {row.request}"
    yield f"{source}: {_title(finding)}"
    for sentence in _sentences(finding):
        yield fill(sentence, WIDTH, initial_indent="  ", subsequent_indent="  ")
    if finding.before is not None:
        yield f"  before: {finding.before!r}\n  after:  {finding.after!r}"


def _title(finding: CheckFinding) -> str:
    place = f", line {finding.line}, column {finding.column}" if finding.line else ""
    return f"{finding.cause} in {finding.block}{place}" if finding.block else finding.cause


def _sentences(finding: CheckFinding) -> Iterator[str]:
    yield finding.explanation
    if finding.usd_per_1000_calls:
        yield f"That costs {dollars(finding.usd_per_1000_calls)} for a thousand such calls."
    yield f"Fix: {finding.fix}"


def annotations(report: CheckReport) -> Iterator[str]:
    """https://docs.github.com/actions/reference/workflows-and-actions/workflow-commands"""
    for finding in report.findings:
        row = report.requests[finding.request - 1]
        properties = {"file": row.file, "line": row.file_line, "title": _title(finding)}
        spelled = ",".join(f"{name}={_escaped(str(value), ':,')}" for name, value in properties.items() if value)
        yield f"::error {spelled}::{_escaped(' '.join(_sentences(finding)))}"


def _escaped(text: str, also: str = "") -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in f"%\r\n{also}"})
