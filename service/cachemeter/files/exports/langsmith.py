"""LangSmith's runs."""

from collections.abc import Iterator

from cachemeter.files.exports.base import (
    CsvColumns,
    Extracted,
    LogFormat,
    LoggedCall,
    Remark,
    as_object,
    as_objects,
    first,
    milliseconds_between,
    optional_object,
    whole_request,
)
from cachemeter.usage.paths import Json

_RUN_TYPES = ("llm", "chain", "tool", "retriever", "embedding", "prompt", "parser")


class LangSmith(LogFormat):
    name = "LangSmith runs"
    expected_record = "run of the run_type llm with token counts"
    drops_lifetimes = True
    signatures = (
        {"run_type", "start_time", "name"},
        {"run_type", "trace_id"},
        {"run_type", "extra"},
        {"run_type", "prompt_token_details"},
    )
    csv_columns = CsvColumns(
        counts="prompt_tokens",
        times="start_time first_token_time",
        texts="prompt_token_details extra inputs outputs id name trace_id run_type status session_name",
    )

    def claims(self, run: Json) -> bool:
        return run["run_type"] in _RUN_TYPES

    def read(self, run: Json) -> Iterator[Extracted]:
        if run["run_type"] != "llm":  # a chain repeats the counts of its children
            for child in as_objects(run.get("child_runs")):
                if "run_type" in child:
                    yield from self.read(child)
            return
        reported = _usage_in_outputs(optional_object(run.get("outputs")))
        details = as_object(reported.get("input_token_details")) | as_object(run.get("prompt_token_details"))
        sent = run.get("prompt_tokens") or reported.get("input_tokens")
        if run.get("status") == "error" and not (details or reported):  # its prompt_tokens are an estimate
            return
        if not sent:
            yield Remark("a run without token counts was left out")
            return
        metadata = as_object(as_object(run.get("extra")).get("metadata"))
        record = {
            "route": metadata.get("route"),
            "id": run.get("id"),
            "timestamp": run.get("start_time"),
            "model": metadata.get("ls_model_name"),
            "provider": metadata.get("ls_provider"),
            "session": first(metadata, "thread_id", "session_id", "conversation_id"),
            "release": metadata.get("revision_id"),
            "ttft_ms": milliseconds_between(run.get("start_time"), run.get("first_token_time")),
            "usage": {"input_tokens": sent, "input_token_details": details},
            "writes_hidden": not (details or reported),
            "request": whole_request(run.get("inputs")),
        }
        yield LoggedCall(record, first(run, "session_name", "name") or "langsmith")


def _usage_in_outputs(outputs: Json) -> Json:
    generations = outputs.get("generations")
    if generations and type(generations) is list and (choices := as_objects(generations[0])):
        return as_object(first(choices[0], "message.kwargs.usage_metadata", "message.usage_metadata"))
    return as_object(outputs.get("usage_metadata"))
