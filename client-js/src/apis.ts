/** What the providers' HTTP APIs show beside their bodies: addresses, headers, and the course of their streams. */

import { unescape as unescapePath } from "node:querystring";
import data from "./formats/data/requests.json";
import { type Fields, fieldsOf, isSet, valueAt } from "./formats/json";
import type { StreamFormat } from "./formats/sendable";

export interface Endpoint {
  /** Its name in `requests.json`. */
  api: string;
  /** Where the URL names it. A cloud's name for a model tells its price, which the reply's name does not. */
  model: string | undefined;
}

export interface StreamRules {
  format: StreamFormat;
  /** Whether an event holds something that the model wrote. */
  isToken(event: Fields): boolean;
  /** Matches the text of the event after which no counts can come. */
  closing?: RegExp;
}

const ANTHROPIC: StreamRules = {
  format: "anthropic",
  isToken: (event) => event.type === "content_block_delta",
  closing: /"type"\s*:\s*"message_stop"/,
};

const CONVERSE: StreamRules = {
  format: "bedrock",
  isToken: (event) => "contentBlockDelta" in event,
  closing: /^\{"metadata"/,
};

const CHAT: StreamRules = {
  format: "openai-chat",
  isToken: ({ choices }) => Array.isArray(choices) && choices.some((choice) => saysSomething(valueAt(choice, "delta"))),
  closing: /^\s*\[DONE\]/,
};

const RESPONSES: StreamRules = {
  format: "openai-responses",
  isToken: ({ type }) => typeof type === "string" && type.endsWith(".delta"),
  closing: /"type"\s*:\s*"response\.(completed|incomplete|failed)"/,
};

const GEMINI: StreamRules = { format: "gemini", isToken: (event) => isSet(event.candidates) };

const STREAM_RULES: Record<string, StreamRules> = {
  anthropic: ANTHROPIC,
  "bedrock-converse": CONVERSE,
  "openai-chat": CHAT,
  "openai-responses": RESPONSES,
  gemini: GEMINI,
};

const ENDPOINTS = data.endpoints.map(({ api, path }) => ({ api, path: new RegExp(path) }));

/** The API that answers at a URL, or undefined if a call to it reads no prompt. */
export function endpointAt({ pathname }: URL): Endpoint | undefined {
  for (const { api, path } of ENDPOINTS) {
    const match = path.exec(unescapePath(pathname));
    if (!match) continue;
    // Such a profile hides the model, which the replies of InvokeModel then name.
    const hidesModel = api === "bedrock-invoke" && match[1]?.includes("application-inference-profile");
    return { api, model: hidesModel ? undefined : match[1] };
  }
  return undefined;
}

/** Bedrock's InvokeModel also serves models for embeddings and images, which have no prompt to cache. */
export function hasPrompt(api: string, body: string): boolean {
  return api !== "bedrock-invoke" || body.includes('"messages"');
}

/** InvokeModel streams each model's own events, so there the first one tells the format. */
export function streamRulesFor(api: string, firstEvent: Fields): StreamRules {
  return STREAM_RULES[api] ?? ("type" in firstEvent ? ANTHROPIC : "choices" in firstEvent ? CHAT : CONVERSE);
}

/** A quick test of an event's text, which spares most events from being parsed. */
export function mayHoldUsage(json: string): boolean {
  return /"usage\w*"\s*:\s*\{/.test(json);
}

/** Bedrock gives these in headers alone. */
export function fieldsInHeaders(api: string, headers: Headers): Fields {
  return {
    id: api === "bedrock-converse" ? headers.get("x-amzn-requestid") : null,
    service_tier: headers.get("x-amzn-bedrock-service-tier"),
  };
}

function saysSomething(delta: unknown): boolean {
  return Object.entries(fieldsOf(delta)).some(([key, value]) => key !== "role" && isSet(value));
}
