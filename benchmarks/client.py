"""What the client costs the app: `record` per call, and `wrap` against each SDK's own time on a 1 MB prompt.

    python -m benchmarks.client [STACK...]

The provider and the service are stand-ins in another process. They answer at once, without parsing. "Call" is the
median time until the app has its reply. "CPU" is that of all of the process's threads, and so includes the
fingerprinting and sending that the app does not wait for.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from functools import partial

import anthropic
import openai
from langchain_anthropic import ChatAnthropic

from cachemeter_client import Meter
from tests.client import standin
from tests.client.calls import CACHE, connect_bedrock, connect_gemini

PROMPT_BYTES = 1_000_000
ROUNDS, CALLS_IN_ROUND = 4, 10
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
    line = "Clause {:05} of ######: the tenant shall keep the premises in good repair.\n"
    text = "".join(map(line.format, range(PROMPT_BYTES // length // len(line.format(0)))))
    seen = [text.replace("######", f"{turn:06}") for turn in range(length)]
    return {
        "text seen before": lambda: seen,
        "every line new": lambda: [text.replace("######", os.urandom(3).hex()) for _ in range(length)],
    }


def turns(texts, content=str, field="content", assistant="assistant"):
    return [{"role": ("user", assistant)[turn % 2], field: content(text)} for turn, text in enumerate(texts)]


def text_parts(text):
    return [{"text": text}]


def invoke_model(client, body):
    return client.invoke_model(modelId=standin.BEDROCK_CLAUDE, body=body)["body"].read()


def stacks(url):
    """For each way of calling: the client, and a function that prepares its call with a conversation's texts."""
    claude = anthropic.Anthropic(api_key="key", base_url=url)
    gpt = openai.OpenAI(api_key="key", base_url=url)
    bedrock = connect_bedrock(url)
    return {
        "Messages": (
            claude,
            lambda client, texts: partial(
                client.messages.create, model=standin.CLAUDE, max_tokens=99, messages=turns(texts), cache_control=CACHE
            ),
        ),
        "Chat": (
            gpt,
            lambda client, texts: partial(client.chat.completions.create, model=standin.GPT, messages=turns(texts)),
        ),
        "Responses": (
            gpt,
            lambda client, texts: partial(client.responses.create, model=standin.GPT, input=turns(texts)),
        ),
        "Converse": (
            bedrock,
            lambda client, texts: partial(
                client.converse, modelId=standin.BEDROCK_CLAUDE, messages=turns(texts, text_parts)
            ),
        ),
        "InvokeModel": (
            bedrock,
            lambda client, texts: partial(invoke_model, client, json.dumps({"messages": turns(texts)})),
        ),
        "Gemini": (
            connect_gemini(url),
            lambda client, texts: partial(
                client.models.generate_content,
                model=standin.GEMINI,
                contents=turns(texts, text_parts, "parts", "model"),
            ),
        ),
        "ChatAnthropic": (
            ChatAnthropic(model=standin.CLAUDE, max_tokens=99, api_key="key", base_url=url),
            lambda model, texts: partial(model.invoke, turns(texts)),
        ),
    }


def run_round(meter, client, prepare, prompt):
    """The time of each of several calls in a row, and their mean CPU time with all that they leave to the meter."""
    times, cpu = [], -time.process_time()
    for _ in range(CALLS_IN_ROUND):
        started = time.thread_time()
        call = prepare(client, prompt())
        cpu -= time.thread_time() - started
        times.append(seconds(call))
    meter.flush()
    return times, (cpu + time.process_time()) / CALLS_IN_ROUND


def compare(meter, client, prepare, prompt):
    """The SDK's own time and what is added, for a call and for CPU. The two take turns, so that noise hits both."""
    clients = client, meter.wrap(client, route="qa")
    _warm_up, *rounds = [[run_round(meter, each, prepare, prompt) for each in clients] for _ in range(1 + ROUNDS)]
    sides = list(zip(*rounds, strict=True))
    call = [statistics.median(each for times, _ in side for each in times) for side in sides]
    cpu = [statistics.median(cpu for _, cpu in side) for side in sides]
    return "".join(f"{bare * 1e3:>9.1f} ms{wrapped / bare - 1:>+6.0%}" for bare, wrapped in (call, cpu))


def measure_wrap(meter, url):
    print(f"\n{'wrap: SDK time, and added':<32}" + "".join(f"{kind:>36}" for kind in prompts(1)))
    print(" " * 32 + f"{'call':>18}{'CPU':>18}" * 2)
    chosen = {name: stack for name, stack in stacks(url).items() if name in sys.argv or not sys.argv[1:]}
    for length in (1, 200):
        for name, (client, prepare) in chosen.items():
            cells = [compare(meter, client, prepare, prompt) for prompt in prompts(length).values()]
            print(f"{name}, {length} message(s)".ljust(32) + "".join(cells))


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
