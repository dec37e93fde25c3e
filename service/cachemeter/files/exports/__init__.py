"""The logs and exports of other tools. To read another, write a `LogFormat` in a module of its own and list it here."""

from functools import lru_cache

from cachemeter.files.exports.anthropic_usage import AdminReport, ConsoleExport
from cachemeter.files.exports.base import LogFormat
from cachemeter.files.exports.batches import AnthropicBatch, BatchRequests, OpenAIBatch
from cachemeter.files.exports.bedrock import BedrockLog
from cachemeter.files.exports.claude_code import ClaudeCode
from cachemeter.files.exports.codex import Codex
from cachemeter.files.exports.cursor import CursorExport
from cachemeter.files.exports.gemini_cli import GeminiCli
from cachemeter.files.exports.helicone import Helicone
from cachemeter.files.exports.langfuse import Langfuse
from cachemeter.files.exports.langsmith import LangSmith
from cachemeter.files.exports.litellm import SpendLog
from cachemeter.files.exports.openai_usage import OpenAIUsage
from cachemeter.files.exports.opencode import OpenCode
from cachemeter.files.exports.openrouter import OpenRouterActivity
from cachemeter.files.exports.otlp import OtlpFile
from cachemeter.files.exports.pi import Pi
from cachemeter.files.exports.qwen_code import QwenCode
from cachemeter.files.exports.vertex import VertexLog

# The first to claim a record reads it. Other agents imitate Claude Code's lines, so it comes last.
EXPORTS: tuple[type[LogFormat], ...] = (
    SpendLog,
    BedrockLog,
    VertexLog,
    AnthropicBatch,
    OpenAIBatch,
    BatchRequests,
    OtlpFile,
    Langfuse,
    LangSmith,
    Helicone,
    OpenRouterActivity,
    ConsoleExport,
    AdminReport,
    OpenAIUsage,
    CursorExport,
    Codex,
    GeminiCli,
    OpenCode,
    Pi,
    QwenCode,
    ClaudeCode,
)

SIGNATURE_KEYS = frozenset(key for export in EXPORTS for signature in export.signatures for key in signature)


@lru_cache(maxsize=1024)
def candidates(keys: frozenset[str]) -> tuple[type[LogFormat], ...]:
    """The formats that a record with these keys may be of."""
    return tuple(export for export in EXPORTS if any(map(keys.issuperset, export.signatures)))
