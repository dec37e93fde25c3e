"""Texts that are built anew for each call: conversations in one string, shuffled passages, and long lines."""

import pytest
from pytest import approx

from cachemeter.diagnosis.fixes import texts
from cachemeter.diagnosis.fixes.prompts import for_an_edit
from tests.diagnosis.priced import diagnosed, priced
from tests.diagnosis.prompts import GPT, examined, pieces, sent, system, user


def text(items, lines=None, **fields):
    """A marked message of 500 tokens a piece."""
    block = user(items, 500 * len(items), True, **fields)
    block["pieces"]["lines"] = lines or block["pieces"]["lines"]
    return block


def turn(name, length):
    """Its last piece is cut anew once the text goes on."""
    return text([*pieces(length - 1, name), f"{name} ends at {length}"])


def as_blocks(*blocks, sessions=None):
    calls = [sent(9 * n, block, session=sessions and sessions[n]) for n, block in enumerate(blocks)]
    found = examined(*calls)
    transcripts = texts.Transcripts("messages[0]", found)
    return [transcripts.as_blocks(each, each.layout) for each in found.calls]


def turns(*blocks, **options):
    """How many turns each call is taken to have."""
    return [len(layout.hashes) - 1 for layout in as_blocks(*blocks, **options)]


def test_conversations_side_by_side_are_told_apart_by_their_pieces():
    assert turns(turn("a", 20), turn("b", 21), turn("a", 22), turn("b", 23), turn("c", 24)) == [1, 1, 2, 2, 1]


def test_a_turn_goes_on_only_from_a_shorter_text_of_its_session_that_no_other_has():
    assert turns(turn("a", 20), turn("a", 22), sessions="ab") == [1, 1]
    assert turns(turn("a", 22), turn("a", 21)) == [1, 1]
    assert turns(turn("a", 20), turn("a", 30), text([*pieces(20, "a"), "another way"])) == [1, 2, 1]


def test_only_the_latest_conversations_are_open(monkeypatch):
    monkeypatch.setattr(texts, "MAX_OPEN", 1)
    assert turns(turn("a", 20), turn("b", 20), turn("a", 22)) == [1, 1, 1]


def test_texts_that_only_begin_alike_are_two_conversations():
    assert turns(turn("a", 20), text(pieces(5, "a") + pieces(20, "b"))) == [1, 1]


@pytest.mark.parametrize(
    ("first_piece", "lines", "goes_on"),
    [("a 0 None", [10, 20, 20], True), ("a 0 None", [10, 15, 25], False), ("longer", [20, 20, 20], False)],
    ids=["at the same lines", "at other lines", "with no piece in common"],
)
def test_a_text_that_is_cut_into_longer_pieces_goes_on_if_they_end_where_short_ones_did(first_piece, lines, goes_on):
    longer = text([first_piece, *pieces(22, "long")], [*lines, *[20] * 20])
    assert turns(turn("a", 20), longer) == [1, 1 + goes_on]


def test_a_long_line_may_be_cut_anew_between_its_words():
    earlier = text([*pieces(5), "a long", "line", *pieces(13, "b")], [*[10] * 5, 0, 1, *[10] * 13])
    later = text([*pieces(5), "a", "long line", *pieces(16, "b")], [*[10] * 5, 0, 1, *[10] * 16])
    assert turns(earlier, later) == [1, 2]


def test_only_the_openings_that_begin_alike_share_a_start():
    def opening(name):
        return text(pieces(8) + pieces(12, name))

    first, second, other, short = as_blocks(opening("a"), opening("b"), turn("c", 20), turn("d", 3))
    assert first.hashes[0] == second.hashes[0] != other.hashes[0]
    assert (first.sizes[0], first.breakpoints[0].depth, min(short.sizes)) == (approx(4000), 1, 0)


@pytest.mark.parametrize(
    "blocks",
    [
        [turn("a", 20), turn("a", 22)],
        [turn("a", 20), turn("a", 20)],
        [text(pieces(1) + pieces(19, name)) for name in "ab"],
    ],
    ids=["a later turn", "a repeat", "too short to cache"],
)
def test_these_show_no_start_that_all_share(blocks):
    assert [len(layout.breakpoints) for layout in as_blocks(*blocks)] == [1, 1]


def advice(*blocks):
    found = examined(*(sent(9 * n, block) for n, block in enumerate(blocks)))
    return next(for_an_edit(next(each for each in found.findings if each.edits), found)).detail


def questions(count, name="document"):
    return [text([*pieces(19, name), f"question {n}"]) for n in range(count)]


@pytest.mark.parametrize(
    ("lengths", "asked", "is_a_transcript"),
    [
        ([20, 22, 24], 0, True),
        ([20, 22], 0, False),
        ([20, 22, 24], 4, False),
        ([20, 22, 24, 26, 28], 20, True),
        ([20, 22, 24, 26, 28], 30, False),
    ],
)
def test_texts_are_conversations_if_enough_of_them_go_on(lengths, asked, is_a_transcript):
    found = advice(*(turn("a", length) for length in lengths), *questions(asked))
    assert found.startswith("Send each turn") == is_a_transcript


def test_a_text_whose_new_ends_get_shorter_is_no_conversation():
    ends = [pieces(4, "x"), [*pieces(1, "y"), *pieces(2, "z")], [*pieces(1, "y"), "last"]]
    assert not advice(*(text(pieces(20) + end) for end in ends)).startswith("Send each turn")


def shuffled(n, order, **fields):
    """It ends in a piece that is new each time."""
    passages = [piece for name in order for piece in (f"seam {name} {n}", *pieces(4, name))]
    return sent(
        9 * n, system([*pieces(4), *passages, f"end {n}"], 20_000), user(n, 1000 * (n + 1), bytes=2000), **fields
    )


def test_a_shuffled_text_is_lost_up_to_its_end():
    (edit,) = examined(shuffled(0, "abc"), shuffled(1, "cab")).edits.values()
    assert (edit.how, edit.lost) == ("reordered", approx(16_000))


def test_only_the_texts_of_its_length_are_put_in_one_order_and_each_keeps_its_size():
    calls = [shuffled(n, order, model=GPT) for n, order in enumerate(["abc", "cab", "bca"])]
    found = examined(*calls, sent(50, system(pieces(30, "other"), 30_000), model=GPT))
    (fix,) = for_an_edit(found.findings[0], found)
    layouts = [fix.rewrite(each, each.lookup).layout for each in found.calls]
    assert len({layout.hashes[:20].tobytes() for layout in layouts[:3]}) == 1
    assert layouts[3] is found.calls[3].layout
    assert [sum(layout.sizes) for layout in layouts] == approx([each.call.prompt for each in found.calls])


def with_long_lines(at, **changed):
    """Lines 1 and 2 have ten pieces each."""
    return sent(at, text(pieces(**changed), [*[0] * 9, 1] * 2))


@pytest.mark.parametrize(("changed", "along"), [(["p13"], (30, 40)), (["p9", "p10"], None)])
def test_a_change_is_placed_along_its_line_if_it_is_in_one(changed, along):
    (edit,) = examined(with_long_lines(0), with_long_lines(9, **dict.fromkeys(changed, 1))).edits.values()
    assert edit.along == along


def test_a_change_in_another_line_does_not_place_this_one():
    clocked = [with_long_lines(9 * n, p12=n, p13=n) for n in range(4)]
    assert "between about 20% and 40%" in diagnosed([*clocked, with_long_lines(50, p2=1, p12=3, p13=3)]).summary


def test_a_text_that_is_replaced_takes_no_lines_from_an_edit_before_the_window():
    before = priced(sent(n, system(pieces(p3=n), marked=False), system("rules")) for n in range(2))
    calls = [sent(9 * n, system(n, 20, False), system("rules")) for n in range(1, 5)]
    assert diagnosed(calls, context=before).causes[0].lines is None


def test_a_call_that_kept_no_pieces_has_those_of_another_with_its_text():
    calls = [sent(9 * n, system(pieces(p3=version))) for n, version in enumerate("aab")]
    del calls[1]["prefix"]["blocks"][0]["pieces"]
    assert [edit.lines for edit in examined(*calls).edits.values()] == [(31, 40)]


@pytest.mark.parametrize(
    "odd", [{"lines": [0] * 20}, {"lines": [1, *[0] * 19]}, {"bytes": [0] * 20, "lines": [*[0] * 19, 1]}]
)
def test_pieces_without_lines_or_bytes_are_diagnosed(odd):
    def block(n):
        made = text(pieces(p3=n))
        return made | {"pieces": made["pieces"] | odd}

    assert diagnosed(sent(9 * n, block(n)) for n in range(3)).causes
    assert turns(block(0), turn("a", 30)) == [1, 1]
