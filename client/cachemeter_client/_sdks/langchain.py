"""A LangChain chat model is metered through the clients in its public fields, which see the request as it is sent.

Any other gets a callback, which sees less: LangChain's own messages, and its summary of the usage.
"""

import weakref
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from typing import Any
from uuid import UUID

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._sdks import httpx

_CLIENT_FIELDS = ("client", "async_client", "root_client", "root_async_client")
_CHAT_RESOURCES = {"client": "root_client", "async_client": "root_async_client"}  # ChatOpenAI keeps both
_ROLES = {"human": "user", "ai": "assistant"}

# By the id of the original model. One is slow to make, and its connections belong to that model's event loop.
_async_clients: dict[int, Any] = {}


def is_model(model: object) -> bool:
    """A chat model, or what its `bind_tools` or `bind` returns."""
    return hasattr(type(model), "generate_prompt") or "bound" in getattr(type(model), "model_fields", ())


def metered_copy(model: Any, hooks: Hooks, meter_client: Callable[[Any, Hooks], Any]) -> Any:
    if not hasattr(type(model), "generate_prompt"):
        bound = meter_client(model.bound, hooks)
        return None if bound is None else model.model_copy(update={"bound": bound})
    fields = {name: meter_client(vars(model).get(name), hooks) for name in _CLIENT_FIELDS}
    fields = {name: client for name, client in fields.items() if client is not None}
    for resource, root in _CHAT_RESOURCES.items():
        if root in fields:
            fields[resource] = fields[root].chat.completions
    if {"anthropic_proxy", "http_client", "http_async_client"} <= type(model).model_fields.keys():
        fields |= _anthropic_http_clients(model, hooks)
    metered = model.model_copy(update=fields or {"callbacks": _with_callback(model.callbacks, hooks)})
    for name in list(vars(metered)):
        if fields and isinstance(getattr(type(model), name, None), cached_property):
            del vars(metered)[name]  # it was made from the original's fields
    # Some models close their client when they are let go, so the original must live as long as the copy.
    weakref.finalize(metered, lambda original: None, model)
    return metered


def _anthropic_http_clients(model: Any, hooks: Hooks) -> dict[str, Any]:
    """Unless ChatAnthropic is given SDK clients, it makes its own, on the HTTP clients in its fields."""
    anthropic, proxy, fields = import_module("anthropic"), model.anthropic_proxy, {}
    if vars(model).get("client") is None:
        fields["http_client"] = model.http_client or _shared_client(anthropic.DefaultHttpxClient, proxy)
    if vars(model).get("async_client") is None:
        if model.http_async_client is None and id(model) not in _async_clients:
            _async_clients[id(model)] = anthropic.DefaultAsyncHttpxClient(proxy=proxy)
            weakref.finalize(model, _async_clients.pop, id(model), None)
        fields["http_async_client"] = model.http_async_client or _async_clients[id(model)]
    return {name: httpx.metered_copy(client, hooks) for name, client in fields.items()}


@cache
def _shared_client(http_client: Any, proxy: str | None) -> Any:
    return http_client(proxy=proxy)


def _with_callback(callbacks: Any, hooks: Hooks) -> list[Any]:
    handlers = getattr(callbacks, "handlers", callbacks) or ()
    return [*(other for other in handlers if not isinstance(other, _Callback)), _callback_class()(hooks)]


@cache
def _callback_class() -> Any:
    return type("MeterCallback", (_Callback, import_module("langchain_core.callbacks").BaseCallbackHandler), {})


class _Callback:
    run_inline = True  # in the caller's task, where its tags are

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._calls: dict[UUID, WatchedCall] = {}

    def on_chat_model_start(self, serialized: Any, messages: list[list[Any]], *, run_id: UUID, **run: Any) -> None:
        request = {**(run.get("invocation_params") or {}), "messages": list(map(_as_dict, messages[0]))}
        request["model"] = (run.get("metadata") or {}).get("ls_model_name")
        self._calls[run_id] = WatchedCall(None, request, self._hooks)

    def on_llm_new_token(self, token: object, *, run_id: UUID, **run: Any) -> None:
        if token and (call := self._calls.get(run_id)):
            call.see_token()

    def on_llm_end(self, response: Any, *, run_id: UUID, **run: Any) -> None:
        reply = response.generations[0][0].message
        is_from_langchains_cache = (reply.usage_metadata or {}).get("total_cost") == 0  # no provider was called
        if (call := self._calls.pop(run_id, None)) and not is_from_langchains_cache:
            call.see_reply(reply)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        call = self._calls.pop(run_id, None)
        if call and isinstance(error, GeneratorExit):  # the app left the stream
            call.end()


def _as_dict(message: Any) -> dict[str, Any]:
    return {
        "role": _ROLES.get(message.type, getattr(message, "role", message.type)),
        "content": message.content,
        "tool_calls": getattr(message, "tool_calls", None),
        "tool_call_id": getattr(message, "tool_call_id", None),
    }
