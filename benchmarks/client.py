"""What the client costs the app: `record` per call, and `wrap` against the SDK's own time on a 1 MB prompt.

    python -m benchmarks.client

The provider and the service are stand-ins in another process. They answer at once, without parsing.
"""

import multiprocessing
import statistics
import time
from functools import partial

import anthropic
import openai

from cachemeter_client import Meter
from tests.client import standin
from tests.client.calls import CACHE

PROMPT_BYTES = 1_000_000
SENTENCE = "The tenant shall keep the premises in good repair.\n"
ROUNDS = 150
RECORDS = 20_000


class InstantProvider(standin.Provider):
    def parse(self, body):
        return {}


class InstantReceiver(standin.Receiver):
    def answer(self, path, headers, body):
        return 200, {}, '{"rejected": []}'


def serve(pipe):
    with InstantProvider() as provider, InstantReceiver() as receiver:
        pipe.send((provider.url, receiver.url))
        pipe.recv()


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_record(meter):
    message, completion = standin.messages("msg", {})[0], standin.chat("chat", {})[0]
    replies = {
        "Anthropic object": anthropic.types.Message.construct(**message),
        "OpenAI object": openai.types.chat.ChatCompletion.construct(**completion),
        "dict": message,
    }
    print(f"{'record':<30}{'mean':>10}{'median':>10}{'p99':>10}")
    for name, reply in replies.items():
        times = [seconds(partial(meter.record, reply, route="qa")) * 1e6 for _ in range(RECORDS)]
        figures = statistics.mean(times), statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"{name:<30}" + "".join(f"{figure:>7.1f} us" for figure in figures))
        meter.flush()


def conversation(length, edition=0):
    text = SENTENCE * (PROMPT_BYTES // length // len(SENTENCE))
    return [{"role": ("user", "assistant")[turn % 2], "content": f"{edition} {turn} {text}"} for turn in range(length)]


def prompts(length):
    """Hashing is cheapest for strings that the app keeps, and dearest for text that was never seen."""
    kept = conversation(length)
    return {
        "same strings": lambda: kept,
        "same text": lambda: conversation(length),
        "new text": lambda: conversation(length, edition=time.monotonic_ns()),
    }


def compare(call, clients, prompt):
    """Median milliseconds for each client. They take turns, so that a busy moment slows both alike."""
    rounds = [[seconds(partial(call, client, prompt())) * 1e3 for client in clients] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def measure_wrap(meter, url):
    claude = anthropic.Anthropic(api_key="key", base_url=url)
    gpt = openai.OpenAI(api_key="key", base_url=url)
    calls = {
        "Messages": (
            claude,
            lambda client, turns: client.messages.create(
                model=standin.CLAUDE, max_tokens=99, messages=turns, cache_control=CACHE
            ),
        ),
        "Chat": (
            gpt,
            lambda client, turns: client.chat.completions.create(model=standin.GPT, messages=turns),
        ),
        "Responses": (gpt, lambda client, turns: client.responses.create(model=standin.GPT, input=turns)),
    }
    print(f"\n{'wrap: SDK time, and added':<30}" + "".join(f"{kind:>20}" for kind in prompts(1)))
    for length in (1, 20, 200):
        for name, (client, call) in calls.items():
            row = f"{name}, {length} message(s)".ljust(30)
            for prompt in prompts(length).values():
                bare, wrapped = compare(call, (client, meter.wrap(client, route="qa")), prompt)
                row += f"{bare:>9.2f} ms{wrapped / bare - 1:>+8.1%}"
            print(row)


def main():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    provider_url, service_url = ours.recv()
    meter = Meter(service_url, salt="benchmark")
    measure_record(meter)
    measure_wrap(meter, provider_url)
    meter.close()
    print(f"\ndropped: {meter.dropped}")


if __name__ == "__main__":
    main()
