"""Cuts a long text at line ends that its content chooses, so that an edit leaves the other pieces as they were."""

from itertools import accumulate
from zlib import crc32

from .spelling import REQUESTS

_RULES = REQUESTS["pieces"]


def piece_ends(text: bytes) -> list[int]:
    """The offset at which each piece ends. The last is the end of the text."""
    ends = _sampled_ends(text) if len(text) > _RULES["sampled_above_bytes"] else _winnowed_ends(text)
    return [*[end for end in ends if end < len(text)][: _RULES["max_pieces"] - 1], len(text)]


def _winnowed_ends(text: bytes) -> list[int]:
    """Cut after the line with the highest checksum in every window of lines (Schleimer et al., "Winnowing", 2003).

    No piece is longer than a window, and an edit moves only the cuts within a window of it.
    So the pieces that it changes span at most a tenth of the lines.
    """
    lines = text.split(b"\n")
    window = _power_of_two(len(lines) // _RULES["windows_in_text"])
    ranks = list(map(crc32, lines))
    chosen, cuts = -1, []
    for last in range(window - 1, len(lines)):
        if chosen <= last - window:
            chosen = max(range(last, last - window, -1), key=ranks.__getitem__)  # of equals, the latest
            cuts.append(chosen)
        elif ranks[last] > ranks[chosen]:
            chosen = last
            cuts.append(chosen)
    lengths = list(accumulate(map(len, lines)))
    return [lengths[line] + line + 1 for line in cuts]


def _sampled_ends(text: bytes) -> list[int]:
    """Skip a stride, and cut after the line with the highest checksum among the few that follow.

    Ranking every line of a huge text would cost more than sending it.
    """
    stride = _power_of_two(len(text) // _RULES["strides_in_text"])
    end, ends = 0, []
    while end := text.find(b"\n", end + stride) + 1:
        if lines := text[end : end + _RULES["sample_bytes"]].split(b"\n")[:-1]:
            count = lines.index(max(lines, key=crc32)) + 1
            end += sum(map(len, lines[:count])) + count
        ends.append(end)
    return ends


def _power_of_two(at_most: int) -> int:
    """Sizes go in steps, so that texts of about one length are cut alike."""
    return 1 << max(at_most.bit_length() - 1, 0)
