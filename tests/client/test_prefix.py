import anthropic
import pytest

from tests.client.calls import CACHE, MESSAGES, connect
from tests.client.standin import CLAUDE, GPT

HOUR = {"type": "ephemeral", "ttl": "1h"}
BREAKPOINT = {"mode": "explicit"}
TOOL = {"name": "search", "input_schema": {"type": "object"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def user(content):
    return {"role": "user", "content": content}


def names(record):
    return [block["name"] for block in record["prefix"]]


def changed(before, after):
    return [old["name"] for old, new in zip(before["prefix"], after["prefix"], strict=False) if old != new]


@pytest.fixture
def ask(claude, sent):
    def call(*messages, **request):
        claude.messages.create(model=CLAUDE, max_tokens=9, messages=messages, **request)
        return sent()[0]

    return call


def test_blocks_are_named_by_place_up_to_the_last_marker(ask):
    question = user([text("a"), text("é" * 500, cache_control=HOUR), text("why?")])
    record = ask(question, system=[text("be brief", cache_control=HOUR)], tools=[TOOL])
    assert names(record) == ["tools", "system[0]", "messages[0].content[0]", "messages[0].content[1]"]
    assert (record["prefix"][-1]["bytes"], record["cache_ttl"]) == (1000, "1h")


def test_of_mixed_lifetimes_the_last_is_sent_as_the_reply_gives_the_longer_ones_share(ask):
    record = ask(user([text("a", cache_control=CACHE)]), system=[text("be brief", cache_control=HOUR)])
    assert record["cache_ttl"] == "5m"


def test_a_request_that_caches_nothing_has_no_prefix(ask):
    schema = {"type": "object", "properties": {"cache_control": {"type": "string"}}}
    record = ask(user([text("a", cache_control=None)]), tools=[TOOL | {"input_schema": schema}])
    assert not {"prefix", "cache_ttl"} & record.keys()


@pytest.mark.parametrize("request_", [{"cache_control": HOUR}, {"extra_body": {"cache_control": HOUR}}])
def test_a_marker_on_the_request_caches_all_of_it(ask, request_):
    record = ask(user("a"), system="be brief", **request_)
    assert (names(record), record["cache_ttl"]) == (["system[0]", "messages[0].content[0]"], "1h")


def test_moving_a_marker_changes_no_hash(ask):
    def result(content):
        return user([{"type": "tool_result", "tool_use_id": "1", "content": content}])

    first = ask(
        user([text("a", cache_control=CACHE)]),
        result([text("b", cache_control=CACHE)]),
        system=[text("be brief", cache_control=CACHE)],
        tools=[TOOL | {"cache_control": CACHE}],
    )
    second = ask(user("a"), result("b"), user([text("c", cache_control=HOUR)]), system="be brief", tools=[TOOL])
    assert first["prefix"] == second["prefix"][:-1]


def test_a_change_shows_in_its_own_block_only(ask):
    def call(system="It is 09:00", role="user", tools=(TOOL, TOOL | {"name": "read"})):
        return ask({"role": role, "content": "a"}, user("b"), system=system, tools=tools, cache_control=CACHE)

    usual = call()
    assert changed(usual, call()) == []
    assert changed(usual, call(system="It is 09:01")) == ["system[0]"]
    assert changed(usual, call(role="assistant")) == ["messages[0].content[0]"]
    assert changed(usual, call(tools=(TOOL | {"name": "read"}, TOOL))) == ["tools"]


def test_one_changed_letter_anywhere_in_a_long_text_shows(ask):
    def hashed(document):
        return ask(user(document), cache_control=CACHE)["prefix"][0]["hash"]

    documents = ["a" * place + "b" + "a" * (200_000 - place) for place in (0, 2**16 - 1, 2**16, 200_000)]
    hashes = [hashed(document) for document in documents]
    assert len(set(hashes)) == 4
    assert [hashed(document) for document in documents] == hashes


def test_blocks_past_the_64th_are_folded_into_it(ask):
    turns = [user(f"turn {n}") for n in range(100)]
    record = ask(*turns, cache_control=CACHE)
    assert len(record["prefix"]) == 64
    assert changed(record, ask(*turns[:-1], user("other"), cache_control=CACHE)) == ["messages[63].content[0]+"]


def test_generators_and_sdk_objects_hash_as_what_is_sent(ask, provider):
    reply = anthropic.types.TextBlock(type="text", text="b")
    lazy = ask(user(text(word) for word in "a"), user([reply]), cache_control=CACHE)
    assert provider.requests[0]["messages"] == [user([text("a")]), user([text("b")])]
    assert lazy["prefix"] == ask(user("a"), user("b"), cache_control=CACHE)["prefix"]


def test_changing_the_request_after_the_call_changes_nothing(ask, claude, sent):
    messages = [user("a")]
    stream = claude.messages.create(model=CLAUDE, max_tokens=9, messages=messages, cache_control=CACHE, stream=True)
    messages[0]["content"] = "changed"
    messages.append(user("b"))
    list(stream)
    assert sent()[0]["prefix"] == ask(user("a"), cache_control=CACHE)["prefix"]


def test_a_request_that_cannot_be_hashed_is_still_made_and_counted(ask):
    record = ask("not a message", cache_control=CACHE)
    assert ("usage" in record, "prefix" in record) == (True, False)


def test_hashes_are_keyed_with_the_salt_or_else_the_token(new_meter, receiver, provider):
    def hashed(**secrets):
        meter = new_meter(receiver.url, **secrets)
        meter.wrap(connect(anthropic.Anthropic, provider), route="qa").messages.create(**MESSAGES)
        assert meter.flush()
        return receiver.records[-1]["prefix"][0]["hash"]

    assert hashed(token="a", salt="s") == hashed(token="b", salt="s")
    assert len({hashed(), hashed(token="a"), hashed(token="b"), hashed(token="a", salt="s" * 99)}) == 4


def test_openai_caches_the_whole_input(gpt, sent):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    gpt.chat.completions.create(model=GPT, messages=[user("a"), {"role": "assistant", "tool_calls": [call]}])
    gpt.responses.create(model=GPT, instructions="be brief", input="a", prompt_cache_options={"ttl": "12h"})
    chat, response = sent()
    assert (names(chat), "cache_ttl" in chat) == (["messages[0].content[0]", "messages[1]"], False)
    assert (names(response), response["cache_ttl"]) == (["instructions", "input[0].content[0]"], "12h")


def test_openai_in_explicit_mode_caches_up_to_the_last_breakpoint(gpt, sent):
    marked = {"type": "input_text", "text": "a", "prompt_cache_breakpoint": BREAKPOINT | {"ttl": "12h"}}
    gpt.responses.create(model=GPT, input=[user([marked]), user("b")], prompt_cache_options=BREAKPOINT)
    gpt.responses.create(model=GPT, input="a")
    explicit, implicit = sent()
    assert (explicit["prefix"], explicit["cache_ttl"]) == (implicit["prefix"], "12h")


def test_claude_behind_a_gateway_caches_up_to_its_marker(gpt, sent):
    messages = [user([text("a", cache_control=HOUR)]), user("b")]
    gpt.chat.completions.create(model=f"anthropic/{CLAUDE}", messages=messages)
    [record] = sent()
    assert (names(record), record["cache_ttl"]) == (["messages[0].content[0]"], "1h")


def test_a_conversation_that_the_provider_holds_has_no_prefix(gpt, sent):
    gpt.responses.create(model=GPT, input="and then?", previous_response_id="reply-0")
    assert "prefix" not in sent()[0]
