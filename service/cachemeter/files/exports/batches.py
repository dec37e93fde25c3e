"""The results of Anthropic's and OpenAI's batch APIs. They are billed at batch prices, whatever a reply says."""

from collections.abc import Iterator

from cachemeter.files.exports.base import Extracted, LogFormat, LoggedCall, as_object, first
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json


class AnthropicBatch(LogFormat):
    name = "Anthropic batch results"
    expected_record = "result that succeeded"
    signatures = ({"custom_id", "result"},)

    def read(self, line: Json) -> Iterator[Extracted]:
        if first(line, "result.type") not in ("errored", "canceled", "expired"):
            if not first(line, "result.message.usage"):
                raise self.lacks("result.message.usage")
            yield LoggedCall(_at_batch_prices(line["result"]["message"]), "anthropic-batch")


class OpenAIBatch(LogFormat):
    name = "OpenAI batch output"
    expected_record = "reply that succeeded"
    signatures = ({"custom_id", "response"}, {"custom_id", "error"})

    def claims(self, line: Json) -> bool:
        return not first(line, "usage", "response.usage")  # an app's own record may have a custom_id

    def read(self, line: Json) -> Iterator[Extracted]:
        reply = as_object(first(line, "response.body"))
        failed = first(line, "error", "response.body.error") or first(line, "response.status_code") not in (200, None)
        if failed or reply.get("object") == "list":  # a list is of embeddings
            return
        if not reply.get("usage"):
            raise self.lacks("response.body.usage")
        yield LoggedCall(_at_batch_prices(reply), "openai-batch")


class BatchRequests(LogFormat):
    name = "the requests of a batch"
    expected_record = "reply"
    signatures = ({"custom_id", "params"}, {"custom_id", "body", "url"})

    def read(self, line: Json) -> Iterator[Extracted]:
        raise Refused(f"this looks like {self.name}, which hold no token counts; give the file of its results")


def _at_batch_prices(reply: Json) -> Json:
    return reply | {"service_tier": "batch", "usage": as_object(reply["usage"]) | {"service_tier": "batch"}}
