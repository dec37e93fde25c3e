"""A diagnosis as text for a terminal."""

from collections.abc import Iterator
from textwrap import fill

from cachemeter.diagnosis.advice import listed, worth
from cachemeter.diagnosis.report import Diagnosis
from cachemeter.words import counted, dollars, percent

WIDTH = 100
MAX_CAUSES = 8
VISIBLE_SHARE = 0.0005  # any less would read 0%


def explain(diagnosis: Diagnosis) -> str:
    if not diagnosis.requests:
        return "There are no calls to explain."
    sections = {
        "Why tokens missed the cache": _causes(diagnosis),
        "What one change would have done": _changes(diagnosis),
        "Time to the first token": _first_token(diagnosis),
        "By release": _releases(diagnosis),
    }
    parts = [fill(diagnosis.summary or "Nothing needs fixing.", WIDTH), fill(_scope(diagnosis), WIDTH)]
    parts += [f"{title}\n{body}" for title, lines in sections.items() if (body := "\n".join(lines))]
    return "\n\n".join(parts)


def _scope(diagnosis: Diagnosis) -> str:
    calls = counted(diagnosis.requests, "call")
    if diagnosis.truncated:
        calls = f"only the latest {calls} of the window's {diagnosis.window_requests:,}"
    net = diagnosis.net_saving_usd
    money = "" if not net else f" Caching {'lost' if net < 0 else 'saved'} {dollars(abs(net))} on them."
    if diagnosis.input_cost_usd is not None:
        money = f" Their input cost {dollars(diagnosis.input_cost_usd)}.{money}"
    shared = ""
    if diagnosis.shared_with:
        others = listed(diagnosis.shared_with)
        shared = f" The route shares, or could share, cache entries with {others}, so changes are priced over all."
    return f"Read {calls}, with {counted(diagnosis.missed_tokens, 'missed token')}.{money}{shared}"


def _row(label: str, text: str) -> str:
    return fill(text, WIDTH, initial_indent=f"  {label:<16} ", subsequent_indent=" " * 19)


def _causes(diagnosis: Diagnosis) -> Iterator[str]:
    visible = [cause for cause in diagnosis.causes if cause.share >= VISIBLE_SHARE]
    for cause in visible[:MAX_CAUSES]:
        yield _row(cause.cause, f"{cause.explanation} ({counted(cause.requests, 'call')})")
    if rest := visible[MAX_CAUSES:]:
        yield _row(f"{len(rest)} more", f"{percent(sum(cause.share for cause in rest))} in all.")


def _changes(diagnosis: Diagnosis) -> Iterator[str]:
    for change in diagnosis.what_if:
        calls = "these calls" if change.requests == diagnosis.requests else f"{change.requests:,} of these calls"
        yield _row(change.change, worth(change, calls))


def _first_token(diagnosis: Diagnosis) -> Iterator[str]:
    for label, times in (("hits", diagnosis.first_token.hits), ("misses", diagnosis.first_token.misses)):
        if times:
            calls = counted(times.requests, "call")
            yield _row(label, f"median {times.median_ms:,} ms, 95th percentile {times.p95_ms:,} ms ({calls})")


def _releases(diagnosis: Diagnosis) -> Iterator[str]:
    for release in diagnosis.releases:
        figures, against = release.figures, ""
        if saved := release.saved_usd:
            word = "cheaper" if saved > 0 else "more expensive"
            against = f"; {dollars(abs(saved))} {word} than under {release.previous or '(none)'}"
        yield _row(
            release.release or "(none)",
            f"from {release.first_seen}: {counted(figures.requests, 'call')}, prefix hit rate"
            f" {percent(figures.prefix_hit_rate)}, net {dollars(figures.net_saving_usd)}{against}",
        )
