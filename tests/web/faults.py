"""Routes with known faults, as whole requests with the usage that Claude would report, worked out by hand."""

from cachemeter.times import MINUTE
from tests.harness import MODEL, call

USD = 3e-6  # a token
QUESTION = 20  # tokens
MARKER = {"cache_control": {"type": "ephemeral"}}


def handbook(subject, lines, third_line="Be brief."):
    text = [f"Rule {n} of {subject}: answer from the handbook, and cite the section used." for n in range(lines)]
    return "\n".join([*text[:2], third_line, *text[2:]])


def tokens(lines):
    return 20 * lines


def _route(name, calls, end, gap, system, usage, **fields):
    def record(n):
        request = {"model": MODEL, "system": [system(n)], "messages": [{"role": "user", "content": f"Question {n}?"}]}
        uncached, write, read = usage(n)
        at = end - (calls - n) * gap
        return call(name, uncached + QUESTION, write, read, at, request=request, id=f"{name}-{at}", **fields)

    return [record(n) for n in range(calls)]


def healthy(name, end, calls=60, lines=400, gap=20, **fields):
    size, block = tokens(lines), {"type": "text", "text": handbook(name, lines), **MARKER}
    return _route(name, calls, end, gap, lambda _: block, lambda n: (0, 0, size) if n else (0, size, 0), **fields)


def timestamped(name, end, calls=60, lines=400, gap=20, **fields):
    """The time is on the third line of the system prompt, so every call writes."""

    def system(n):
        return {"type": "text", "text": handbook(name, lines, f"The time is {end - (calls - n) * gap}."), **MARKER}

    return _route(name, calls, end, gap, system, lambda _: (0, tokens(lines), 0), **fields)


def unmarked(name, end, calls=60, lines=400, gap=20, **fields):
    block = {"type": "text", "text": handbook(name, lines)}
    return _route(name, calls, end, gap, lambda _: block, lambda _: (tokens(lines), 0, 0), **fields)


def expiring(name, end, calls=60, lines=400, gap=20 * MINUTE, **fields):
    block = {"type": "text", "text": handbook(name, lines), **MARKER}
    return _route(name, calls, end, gap, lambda _: block, lambda _: (0, tokens(lines), 0), **fields)


def never_repeating(name, end, calls=60, lines=400, gap=20):
    def system(n):
        return {"type": "text", "text": handbook(f"{name} {n}", lines, f"Document {n}.")}

    return _route(name, calls, end, gap, system, lambda _: (tokens(lines), 0, 0))


def handing_over(writer, reader, end, documents=40, gap=MINUTE):
    """One route writes each document, and another reads it a little later."""

    def system(n):
        return {"type": "text", "text": handbook(f"document {n}", 400 + n), **MARKER}

    return [
        *_route(writer, documents, end - 10, gap, system, lambda n: (0, tokens(400 + n), 0)),
        *_route(reader, documents, end, gap, system, lambda n: (0, 0, tokens(400 + n))),
    ]


def worth(fault, calls=60, lines=400):
    """The bill with the fault, less the bill once it is fixed: one write, and then reads."""
    each_call = 1 if fault is unmarked else 1.25
    first_write = 2 if fault is expiring else 1.25
    return USD * tokens(lines) * (each_call * calls - first_write - 0.1 * (calls - 1))
