"""What the client costs the app: `record` per call, and `wrap` against each SDK's own time on a 1 MB prompt.

    python -m benchmarks.client

The provider and the service are stand-ins in another process. They answer at once, without parsing.
"""

import json
import multiprocessing
import os
import statistics
import time
from functools import partial

import anthropic
import openai
from langchain_anthropic import ChatAnthropic

from cachemeter_client import Meter
from tests.client import standin
from tests.client.calls import CACHE, connect_bedrock, connect_gemini

PROMPT_BYTES = 1_000_000
ROUNDS = 40
RECORDS = 10_000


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
    print(f"{'record':<32}{'mean':>10}{'median':>10}{'p99':>10}")
    for name, reply in replies.items():
        times = [seconds(partial(meter.record, reply, route="qa")) * 1e6 for _ in range(RECORDS)]
        figures = statistics.mean(times), statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"{name:<32}" + "".join(f"{figure:>7.1f} us" for figure in figures))
        meter.flush()


def prompts(length):
    """Each makes the texts of a conversation. A text that was seen before need not be cut into pieces again."""
    line = "Clause {:05}: the tenant shall keep the premises in good repair.\n"
    text = "".join(map(line.format, range(PROMPT_BYTES // length // len(line.format(0)))))
    return {
        "text seen before": lambda: [f"{turn} {text}" for turn in range(length)],
        "new text": lambda: [f"{time.monotonic_ns()} {text}" for _ in range(length)],
    }


def turns(texts, content=str, field="content", assistant="assistant"):
    return [{"role": ("user", assistant)[turn % 2], field: content(text)} for turn, text in enumerate(texts)]


def text_parts(text):
    return [{"text": text}]


def stacks(url):
    """For each way of calling: the client, and a function that sends a conversation's texts through it."""
    claude = anthropic.Anthropic(api_key="key", base_url=url)
    gpt = openai.OpenAI(api_key="key", base_url=url)
    bedrock = connect_bedrock(url)
    return {
        "Messages": (
            claude,
            lambda client, texts: client.messages.create(
                model=standin.CLAUDE, max_tokens=99, messages=turns(texts), cache_control=CACHE
            ),
        ),
        "Chat": (gpt, lambda client, texts: client.chat.completions.create(model=standin.GPT, messages=turns(texts))),
        "Responses": (gpt, lambda client, texts: client.responses.create(model=standin.GPT, input=turns(texts))),
        "Converse": (
            bedrock,
            lambda client, texts: client.converse(modelId=standin.BEDROCK_CLAUDE, messages=turns(texts, text_parts)),
        ),
        "InvokeModel": (
            bedrock,
            lambda client, texts: client.invoke_model(
                modelId=standin.BEDROCK_CLAUDE, body=json.dumps({"messages": turns(texts)})
            )["body"].read(),
        ),
        "Gemini": (
            connect_gemini(url),
            lambda client, texts: client.models.generate_content(
                model=standin.GEMINI, contents=turns(texts, text_parts, "parts", "model")
            ),
        ),
        "LangChain": (
            ChatAnthropic(model=standin.CLAUDE, max_tokens=99, api_key="key", base_url=url),
            lambda model, texts: model.invoke(turns(texts)),
        ),
    }


def compare(call, clients, prompt):
    """Median milliseconds for each client. They take turns, so that a busy moment slows both alike."""
    rounds = [[seconds(partial(call, client, prompt())) * 1e3 for client in clients] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def measure_wrap(meter, url):
    print(f"\n{'wrap: SDK time, and added':<32}" + "".join(f"{kind:>20}" for kind in prompts(1)))
    ways = stacks(url)
    for length in (1, 200):
        for name, (client, call) in ways.items():
            row = f"{name}, {length} message(s)".ljust(32)
            for prompt in prompts(length).values():
                bare, wrapped = compare(call, (client, meter.wrap(client, route="qa")), prompt)
                row += f"{bare:>9.2f} ms{wrapped / bare - 1:>+8.1%}"
            print(row)


def main():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", LANGSMITH_TRACING="false")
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
