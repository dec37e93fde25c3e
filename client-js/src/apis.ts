/** What the providers' HTTP APIs show beside their bodies: addresses, headers, and the course of their streams. */

import { unescape as unescapePath } from "node:querystring";
import data from "./formats/data/requests.json";
import { type Fields, fieldsOf, isSet, valueAt } from "./formats/json";
import type { StreamFormat } from "./formats/sendable";

export interface Api {
  format: StreamFormat;
  /** Whether an event holds something that the model wrote. */
  isToken(event: Fields): boolean;
  /** Matches the text of the event after which no counts can come. */
  closing?: RegExp;
}

export interface Endpoint {
  api: Api;
  /** Where the URL names it. A cloud's name for a model tells its price, which the reply's name does not. */
  model: string | undefined;
}

const ANTHROPIC: Api = {
  format: "anthropic",
  isToken: (event) => event.type === "content_block_delta",
  closing: /"type"\s*:\s*"message_stop"/,
};

const OPENAI_CHAT: Api = {
  format: "openai-chat",
  isToken: ({ choices }) => Array.isArray(choices) && choices.some((choice) => saysSomething(valueAt(choice, "delta"))),
  closing: /^\s*\[DONE\]/,
};

const APIS: Record<string, Api> = {
  anthropic: ANTHROPIC,
  "bedrock-invoke": ANTHROPIC,
  "bedrock-converse": {
    format: "bedrock",
    isToken: (event) => "contentBlockDelta" in event,
    closing: /^\{"metadata"/,
  },
  "openai-chat": OPENAI_CHAT,
  "openai-responses": {
    format: "openai-responses",
    isToken: ({ type }) => typeof type === "string" && type.endsWith(".delta"),
    closing: /"type"\s*:\s*"response\.(completed|incomplete|failed)"/,
  },
  gemini: {
    format: "gemini",
    isToken: (event) => isSet(event.candidates),
  },
};

const ENDPOINTS = data.endpoints.map(({ api, path }) => ({ api: APIS[api], path: new RegExp(path) }));

/** The API that answers at a URL, or undefined if a call to it reads no prompt. */
export function endpointAt({ pathname }: URL): Endpoint | undefined {
  for (const { api, path } of ENDPOINTS) {
    const match = path.exec(unescapePath(pathname));
    if (api && match) return { api, model: match[1] };
  }
  return undefined;
}

/** A quick test of an event's text, which spares most events from being parsed. */
export function mayHoldUsage(json: string): boolean {
  return /"usage\w*"\s*:\s*\{/.test(json);
}

/** Bedrock gives these in headers alone. */
export function fieldsInHeaders(api: Api, headers: Headers): Fields {
  return {
    id: api.format === "bedrock" ? headers.get("x-amzn-requestid") : null,
    service_tier: headers.get("x-amzn-bedrock-service-tier"),
  };
}

function saysSomething(delta: unknown): boolean {
  return Object.entries(fieldsOf(delta)).some(([key, value]) => key !== "role" && isSet(value));
}
