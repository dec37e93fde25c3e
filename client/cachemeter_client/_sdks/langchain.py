"""A LangChain chat model is metered through the SDK clients that it holds, which see the request as it is sent.

One that holds none of a known SDK gets a callback, which sees LangChain's messages and tools.
"""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any
from uuid import UUID

from cachemeter_client._call import Hooks, WatchedCall

_CLIENT_FIELDS = ("client", "async_client", "root_client", "root_async_client", "_client", "_async_client")
_CHAT_RESOURCES = {"client": "root_client", "async_client": "root_async_client"}  # ChatOpenAI keeps both
_ROLES = {"human": "user", "ai": "assistant"}


def is_model(model: object) -> bool:
    """A chat model, or what its `bind_tools` or `bind` returns."""
    return hasattr(type(model), "generate_prompt") or "bound" in getattr(type(model), "model_fields", ())


def metered_copy(model: Any, hooks: Hooks, meter_client: Callable[[Any, Hooks], Any]) -> Any:
    if not hasattr(type(model), "generate_prompt"):
        bound = meter_client(model.bound, hooks)
        return None if bound is None else model.model_copy(update={"bound": bound})
    fields = {name: meter_client(getattr(model, name, None), hooks) for name in _CLIENT_FIELDS}
    fields = {name: client for name, client in fields.items() if client is not None}
    for resource, root in _CHAT_RESOURCES.items():
        if root in fields:
            fields[resource] = fields[root].chat.completions
    metered = model.model_copy(update=fields or {"callbacks": _with_callback(model.callbacks, hooks)})
    weakref.finalize(metered, id, model)  # keeps the original, as some close their client when they are let go
    return metered


def _with_callback(callbacks: Any, hooks: Hooks) -> list[Any]:
    handlers = getattr(callbacks, "handlers", callbacks) or ()
    return [*(other for other in handlers if not isinstance(other, _Callback)), _callback_class()(hooks)]


@cache
def _callback_class() -> Any:
    from langchain_core.callbacks import BaseCallbackHandler

    return type("MeterCallback", (_Callback, BaseCallbackHandler), {})


class _Callback:
    run_inline = True  # in the caller's task, where its tags are

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._calls: dict[UUID, WatchedCall] = {}

    def on_chat_model_start(self, serialized: Any, messages: list[list[Any]], *, run_id: UUID, **run: Any) -> None:
        request = {**(run.get("invocation_params") or {}), "messages": list(map(_as_dict, messages[0]))}
        request["model"] = (run.get("metadata") or {}).get("ls_model_name")
        self._calls[run_id] = WatchedCall(None, request, self._hooks)

    def on_llm_end(self, response: Any, *, run_id: UUID, **run: Any) -> None:
        if call := self._calls.pop(run_id, None):
            call.see_reply(response.generations[0][0].message)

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
