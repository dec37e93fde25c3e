"""Would these requests hit the cache? They are replayed through the diagnosis's model, with no usage and no network."""

import warnings
from collections.abc import Iterable

from cachemeter.check.checking import check
from cachemeter.check.report import CheckReport, as_text
from cachemeter.check.requests import read_requests
from cachemeter.config import Settings

__all__ = ["assert_cacheable"]


def assert_cacheable(
    requests: Iterable[object], *, model: str | None = None, show: bool = False, settings: Settings | None = None
) -> CheckReport:
    """Raise an `AssertionError` with the report, unless what repeats in the requests would be read from the cache.

    Give two or more requests, in the order that they are sent. `model` serves those that name none, and `show` puts
    the text that differs into the report.
    """
    __tracebackhide__ = True
    sources = ((None, None, request) for request in requests)
    report = check(read_requests(sources, model, settings or Settings()), show)
    if report.findings:
        raise AssertionError(as_text(report))
    if len(report.requests) == 1:
        warnings.warn(report.notes[0], stacklevel=2)
    return report
