"""Every way of calling the two SDKs, for tests to run in turn."""

import asyncio
import inspect
import ssl
from dataclasses import dataclass
from functools import cache
from operator import attrgetter

import anthropic
import httpx2
import openai

from tests.client.standin import CLAUDE, GPT, MARKER

CACHE = {"type": "ephemeral"}
QUESTION = [{"role": "user", "content": f"Who is the {MARKER}?"}]
SYSTEM = [{"type": "text", "text": f"You know every {MARKER}.", "cache_control": CACHE}]
MESSAGES = {"model": CLAUDE, "max_tokens": 99, "system": SYSTEM, "messages": QUESTION}
CHAT = {"model": GPT, "messages": QUESTION}
RESPONSES = {"model": GPT, "instructions": f"You know every {MARKER}.", "input": QUESTION}

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them would take most of a test's time


def connect(sdk, provider, **options):
    transport = httpx2.AsyncClient if sdk.__name__.startswith("Async") else httpx2.Client
    return sdk(api_key="key", base_url=provider.url, http_client=transport(verify=NO_CERTIFICATES), **options)


@cache
def aws_session():
    """Shared, as a session takes a tenth of a second to load the services' descriptions."""
    import boto3

    return boto3.Session(aws_access_key_id="id", aws_secret_access_key="key", region_name="us-east-1")


def connect_bedrock(url):
    from botocore.config import Config

    return aws_session().client("bedrock-runtime", endpoint_url=url, config=Config(proxies={}, defaults_mode="legacy"))


def connect_gemini(url):
    from google import genai

    local = {"verify": NO_CERTIFICATES, "trust_env": False}
    options = {"base_url": url, "client_args": local, "async_client_args": local}
    return genai.Client(vertexai=False, api_key="key", http_options=options)


@dataclass
class Api:
    resource: str
    request: dict
    sync_sdk: type
    async_sdk: type

    def __str__(self):
        return self.resource

    def of(self, client):
        return attrgetter(self.resource)(client)


ANTHROPIC = (anthropic.Anthropic, anthropic.AsyncAnthropic)
OPENAI = (openai.OpenAI, openai.AsyncOpenAI)
MESSAGES_API = Api("messages", MESSAGES, *ANTHROPIC)
CHAT_API = Api("chat.completions", CHAT, *OPENAI)
RESPONSES_API = Api("responses", RESPONSES, *OPENAI)
APIS = [MESSAGES_API, Api("beta.messages", MESSAGES, *ANTHROPIC), CHAT_API, RESPONSES_API]


async def result(value):
    return await value if inspect.isawaitable(value) else value


async def events(stream):
    return [event async for event in stream] if hasattr(stream, "__aiter__") else list(stream)


async def inside(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as entered:
            return await use(entered)
    with manager as entered:
        return await use(entered)


async def plain(resource, request):
    return [await result(resource.create(**request))]


async def parsed(resource, request):
    return [await result(resource.parse(**request))]


async def streamed(resource, request):
    return await events(await result(resource.create(**request, stream=True)))


async def stream_helper(resource, request):
    return await inside(resource.stream(**request), events)


async def raw(resource, request):
    response = await result(resource.with_raw_response.create(**request))
    return [await result(response.parse())]


async def raw_streamed(resource, request):
    response = await result(resource.with_raw_response.create(**request, stream=True))
    return await events(await result(response.parse()))


async def streaming_response(resource, request):
    manager = resource.with_streaming_response.create(**request)
    return [await inside(manager, lambda response: result(response.parse()))]


WAYS = [plain, parsed, streamed, stream_helper, raw, raw_streamed, streaming_response]


def call_every_way(api, client):
    """What the app gets from each of `WAYS`."""

    async def run():
        return [await way(api.of(client), api.request) for way in WAYS]

    return asyncio.run(run())
