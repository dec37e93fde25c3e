"""The faults that teams commonly ship, as whole requests. Each can be sent with the fault, or once it is fixed."""

from functools import cache
from random import Random
from typing import NamedTuple

CLAUDE, GPT = "claude-sonnet-4-6", "gpt-5.4"
MARKER = {"type": "ephemeral"}
WORDS = [
    "the",
    "a",
    "of",
    "to",
    "refund",
    "policy",
    "customer",
    "shipping",
    "never",
    "30",
    "(see",
    "below)",
    "escalate",
]


@cache
def prose(seed, lines, words=12):
    random = Random(f"{seed}")
    return "\n".join(
        " ".join(random.choices(WORDS, k=random.randint(words // 2, words * 3 // 2))) for _ in range(lines)
    )


def with_line(text, number, line):
    lines = text.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def text(words, marked=False, ttl=None):
    return {"type": "text", "text": words} | (
        {"cache_control": MARKER | ({"ttl": ttl} if ttl else {})} if marked else {}
    )


def tool(number, note=""):
    return {
        "name": f"tool_{number}",
        "description": prose(f"tool {number}", 8) + note,
        "input_schema": {"type": "object"},
    }


def request(model, system, messages, tools=(), mark_system=True, mark_last=False, ttl=None, **settings):
    """`messages` are texts or lists of parts, which the user and the assistant say in turn."""
    roles = ["user" if (len(messages) - place) % 2 else "assistant" for place in range(len(messages))]
    body = {"model": model} | ({"tools": list(tools)} if tools else {}) | settings
    if model == GPT:
        turns = [{"role": role, "content": words} for role, words in zip(roles, messages, strict=True)]
        return body | {"messages": [{"role": "system", "content": system}, *turns]}
    contents = [[text(each)] if isinstance(each, str) else list(each) for each in messages]
    if mark_last:
        contents[-1][-1] = contents[-1][-1] | {"cache_control": MARKER}
    turns = [{"role": role, "content": parts} for role, parts in zip(roles, contents, strict=True)]
    return body | {"system": [text(system, mark_system, ttl)], "messages": turns}


class App(NamedTuple):
    """`words` a line sets the size of every text."""

    model: str = CLAUDE
    words: int = 12
    calls: int = 40
    seed: int = 0

    @property
    def manual(self):
        return prose(f"manual {self.seed}", 400, self.words)

    def question(self, n):
        return prose(f"question {self.seed} {n}", 1, 20)

    def history(self, session, turn):
        return [prose(f"chat {self.seed} {session} {n}", 25, self.words) for n in range(2 * turn + 1)]

    def each_call(self, make):
        return [(20 * n, make(n)) for n in range(self.calls)]

    def each_turn(self, make, turns=20):
        """Two conversations go on side by side."""
        sessions = max(self.calls // turns, 1)
        return [
            (30 * turn + 7 * session + 30 * turns * (session // 2), make(self.history(session, turn), session, turn))
            for session in range(sessions)
            for turn in range(turns)
        ]

    def a_line_that_changes(self, fixed, number, line):
        def make(n):
            system = self.manual if fixed else with_line(self.manual, number, line(n))
            return request(self.model, system, [f"{line(n)}\n" * fixed + self.question(n)])

        return self.each_call(make)

    def clock(self, fixed):
        return self.a_line_that_changes(fixed, 3, lambda n: f"The time is 09:{n // 3:02}:{n % 3 * 20:02}.")

    def name(self, fixed):
        return self.a_line_that_changes(fixed, 230, lambda n: f"You are speaking with customer {n * 7919}.")

    def clock_by_the_minute_in_a_chat(self, fixed):
        def make(history, session, turn):
            line = f"The time is 09:{(30 * turn + 7 * session) // 60 + session // 2 * 10:02}."
            system = self.manual if fixed else with_line(self.manual, 3, line)
            return request(self.model, system, history, mark_last=True)

        return self.each_turn(make)

    def appended_question(self, fixed):
        def make(n):
            document, question = prose(f"document {self.seed} {n // 8}", 400, self.words), self.question(n)
            parts = [text(document, True), text(question)] if fixed else [text(f"{document}\n{question}", True)]
            return request(self.model, "Answer from the document.", [parts], mark_system=False)

        return self.each_call(make)

    def marker_on_the_question(self, fixed):
        return self.each_call(
            lambda n: request(self.model, self.manual, [self.question(n)], mark_system=fixed, mark_last=not fixed)
        )

    def no_marker(self, fixed):
        return self.each_call(lambda n: request(self.model, self.manual, [self.question(n)], mark_system=fixed))

    def no_marker_in_a_chat(self, fixed):
        return self.each_turn(lambda history, *_: request(self.model, self.manual, history, (), fixed, fixed))

    def dropped_marker(self, fixed):
        def make(n):
            return request(self.model, self.manual, [self.question(n)], mark_system=fixed or n < self.calls / 2)

        return self.each_call(make)

    def unmarked_history(self, fixed):
        return self.each_turn(lambda history, *_: request(self.model, self.manual, history, mark_last=fixed))

    def too_short(self, fixed):
        model, lines = ("claude-haiku-4-5", (150, 255)) if self.model == CLAUDE else (GPT, (40, 56))
        return self.each_call(lambda n: request(model, prose(self.seed, lines[fixed]), [self.question(n)]))

    def tool_order(self, fixed):
        def make(n):
            order = list(range(12)) if fixed else Random(n).sample(range(12), 12)
            return request(self.model, self.manual, [self.question(n)], [tool(i) for i in order])

        return self.each_call(make)

    def counter_in_a_tool(self, fixed):
        def make(n):
            note = f" You have {1000 - n} calls left."
            tools = [tool(i, note if i == 4 and not fixed else "") for i in range(12)]
            return request(self.model, self.manual, [self.question(n) + note * fixed], tools)

        return self.each_call(make)

    def tools_that_come_and_go(self, fixed):
        def make(n):
            numbers = range(12) if fixed else sorted(Random(n).sample(range(12), 8))
            return request(self.model, self.manual, [self.question(n)], [tool(i) for i in numbers])

        return self.each_call(make)

    def a_setting_that_varies(self, setting):
        return self.each_turn(
            lambda history, session, turn: request(self.model, self.manual, history, mark_last=True, **setting(turn))
        )

    def thinking_budget(self, fixed):
        return self.a_setting_that_varies(
            lambda n: {"thinking": {"type": "enabled", "budget_tokens": 2000 + n * (not fixed)}}
        )

    def tool_choice(self, fixed):
        return self.a_setting_that_varies(lambda n: {"tool_choice": {"type": "any" if n % 2 and not fixed else "auto"}})

    def cache_key(self, fixed):
        return self.each_call(
            lambda n: request(self.model, self.manual, [self.question(n)], prompt_cache_key=f"k{0 if fixed else n}")
        )

    def long_turn(self, fixed):
        def make(history, session, turn):
            messages = [
                [text(line) for line in words.split("\n")] if n % 2 else words for n, words in enumerate(history)
            ]
            if fixed and turn:
                messages[-3] = [text(messages[-3], marked=True)]
            return request(self.model, self.manual, messages, mark_last=True)

        return self.each_turn(make, turns=8)

    def sliding_history(self, fixed):
        def make(history, session, turn):
            dropped = max(turn - 5, 0)
            return request(
                self.model, self.manual, history[2 * (dropped // 10 * 10 if fixed else dropped) :], mark_last=True
            )

        return self.each_turn(make, turns=40)

    def trimmed_turns(self, fixed):
        def make(history, session, turn):
            trimmed = max(turn - 4, 0)
            trimmed = trimmed // 10 * 10 if fixed else trimmed
            messages = [words[:80] if n % 2 and n < 2 * trimmed else words for n, words in enumerate(history)]
            return request(self.model, self.manual, messages, mark_last=True)

        return self.each_turn(make, turns=40)

    def reminder_that_is_taken_back(self, fixed):
        def make(history, session, turn):
            last = [text(history[-1], marked=fixed), text(f"Reminder: it is turn {turn}.", marked=not fixed)]
            return request(self.model, self.manual, [*history[:-1], last])

        return self.each_turn(make)

    def fan_out(self, fixed):
        def make(n):
            return request(self.model, prose(f"file {self.seed} {n // 5}", 400, self.words), [self.question(n)])

        return [(n // 5 * 100 + n % 5 * 0.02 + 5 * bool(fixed and n % 5), make(n)) for n in range(self.calls)]

    def two_warm_variants(self):
        def make(n):
            return request(
                self.model, with_line(self.manual, 100, ["Be brief.", "Be kind."][n % 2]), [self.question(n)]
            )

        return self.each_call(make)

    def healthy_chat(self):
        return self.each_turn(lambda history, *_: request(self.model, self.manual, history, mark_last=True), turns=10)

    def nothing_repeats(self):
        def make(n):
            return request(
                self.model, "Summarise this.", [prose(f"{self.seed} {n}", 200, self.words)], mark_system=False
            )

        return self.each_call(make)


class Fault(NamedTuple):
    name: str
    models: tuple[str, ...]
    cause: str
    block: str | None
    change: str
    how: str | None = None
    line: int | None = None

    def traffic(self, app, fixed=False):
        return getattr(app, self.name)(fixed)

    def block_for(self, model):
        """OpenAI's system prompt is its first message."""
        return self.block.replace("system[0]", "messages[0].content[0]") if model == GPT and self.block else self.block


BOTH = (CLAUDE, GPT)
FAULTS = [
    Fault("clock", BOTH, "prefix_changed", "system[0]", "reorder", "edited", 3),
    Fault("name", BOTH, "prefix_changed", "system[0]", "reorder", "edited", 230),
    Fault("clock_by_the_minute_in_a_chat", BOTH, "prefix_changed", "system[0]", "reorder", "edited", 3),
    Fault("appended_question", (CLAUDE,), "prefix_changed", "messages[0].content[0]", "reorder", "edited", 401),
    Fault("marker_on_the_question", (CLAUDE,), "unmarked", "system[0]", "move_breakpoint"),
    Fault("no_marker", (CLAUDE,), "unmarked", "system[0]", "add_marker"),
    Fault("no_marker_in_a_chat", (CLAUDE,), "unmarked", "messages", "add_marker"),
    Fault("dropped_marker", (CLAUDE,), "unmarked", "system[0]", "add_marker"),
    Fault("unmarked_history", (CLAUDE,), "unmarked", "messages", "add_marker"),
    Fault("reminder_that_is_taken_back", (CLAUDE,), "unmarked", "messages", "move_breakpoint"),
    Fault("too_short", BOTH, "too_short", "system[0]", "lengthen"),
    Fault("tool_order", BOTH, "prefix_changed", "tools", "keep_order", "reordered"),
    Fault("counter_in_a_tool", BOTH, "prefix_changed", "tools[4]", "hold_block", "edited"),
    Fault("tools_that_come_and_go", BOTH, "prefix_changed", "tools", "hold_block"),
    Fault("thinking_budget", (CLAUDE,), "setting_changed", "thinking", "hold_setting"),
    Fault("tool_choice", (CLAUDE,), "setting_changed", "tool_choice", "hold_setting"),
    Fault("cache_key", (GPT,), "setting_changed", "prompt_cache_key", "hold_setting"),
    Fault("long_turn", (CLAUDE,), "beyond_lookback", None, "add_marker"),
    Fault("sliding_history", (CLAUDE,), "prefix_changed", "messages[0].content[0]", "trim_in_steps", "removed"),
    Fault("sliding_history", (GPT,), "prefix_changed", "messages[1].content[0]", "trim_in_steps", "removed"),
    Fault("trimmed_turns", BOTH, "prefix_changed", "messages", "trim_in_steps", "edited"),
    Fault("fan_out", BOTH, "concurrent", None, "stagger"),
]
HEALTHY = ["two_warm_variants", "healthy_chat", "nothing_repeats"]
