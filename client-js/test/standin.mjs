/** Local servers for the client to talk to: one that answers like the providers, and one that takes usage. */

import { EventEmitter, once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { crc32 } from "node:zlib";

export const SECRET = "xylophonist"; // in every prompt and completion
export const [UNCACHED, WRITTEN, READ] = [300, 2000, 50000];
export const [CLAUDE, GPT, GEMINI] = ["claude-sonnet-4-6", "gpt-5.6-sol", "gemini-2.5-flash"];
export const COMPLETION = `The ${SECRET} says 😀`;
const HIT = { uncached: UNCACHED, written: WRITTEN, read: READ };

/** Keeps each request. `script` holds handlers to use first, one for each request. */
class Server extends EventEmitter {
  requests = [];
  script = [];
  #server = http.createServer(async (request, response) => {
    const seen = { path: request.url, headers: request.headers, body: await text(request).catch(() => "") };
    this.requests.push(seen);
    this.emit("request", seen);
    if (this.script.length) this.script.shift()(response, seen);
    else this.answer(response, seen);
  });

  async start(port = 0) {
    await once(this.#server.listen(port, "127.0.0.1"), "listening");
    this.port = this.#server.address().port;
    this.url = `http://127.0.0.1:${this.port}`;
    return this;
  }

  async stop() {
    this.#server.closeAllConnections();
    await new Promise((resolve) => this.#server.close(resolve));
  }
}

export const hang = () => {};

export function respond(status, body = {}, headers = {}) {
  return (response) => {
    response.writeHead(status, { "content-type": "application/json", ...headers });
    response.end(typeof body === "string" ? body : JSON.stringify(body));
  };
}

export class Receiver extends Server {
  records = [];

  answer(response, { body }) {
    const lines = body.trimEnd().split("\n");
    this.records.push(...lines.map((line) => JSON.parse(line)));
    respond(200, { accepted: lines.length, duplicates: 0, rejected: [] })(response);
    this.emit("stored");
  }
}

/** Anthropic, OpenAI, Gemini and Bedrock, each reporting the same counts. */
export class Provider extends Server {
  counts = HIT;

  answer(response, { path, body }) {
    const request = JSON.parse(body || "{}");
    const [, api] = APIS.find(([pattern]) => pattern.test(path));
    const { reply, events } = api(`reply-${this.requests.length}`, request, this.counts);
    const headers = { "x-amzn-requestid": `reply-${this.requests.length}` };
    if (path.endsWith("-stream")) {
      response.writeHead(200, { "content-type": "application/vnd.amazon.eventstream", ...headers });
      response.end(Buffer.concat(events.map(api === converse ? amazonFrame : amazonChunk)));
    } else if (request.stream || path.includes("alt=sse")) {
      response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
      response.end(events.map(sse).join("") + (api === chat ? "data: [DONE]\n\n" : ""));
    } else {
      respond(200, path.includes("streamGenerate") ? events : reply, path.includes("/model/") ? headers : {})(response);
    }
  }
}

export function sse(event) {
  return `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
}

export function amazonFrame(event) {
  const [[type, payload]] = Object.entries(event);
  const header = (name, value) =>
    Buffer.from([name.length, ...Buffer.from(name), 7, 0, value.length, ...Buffer.from(value)]);
  const headers = Buffer.concat([header(":message-type", "event"), header(":event-type", type)]);
  const frame = Buffer.concat([Buffer.alloc(12), headers, Buffer.from(JSON.stringify(payload)), Buffer.alloc(4)]);
  frame.writeUInt32BE(frame.length, 0);
  frame.writeUInt32BE(headers.length, 4);
  frame.writeUInt32BE(crc32(frame.subarray(0, 8)), 8);
  frame.writeUInt32BE(crc32(frame.subarray(0, -4)), frame.length - 4);
  return frame;
}

export function amazonChunk(event) {
  return amazonFrame({ chunk: { bytes: Buffer.from(JSON.stringify(event)).toString("base64") } });
}

export function messages(id, _request, { uncached, written, read } = HIT) {
  const usage = {
    input_tokens: uncached,
    cache_creation_input_tokens: written,
    cache_read_input_tokens: read,
    output_tokens: 7,
  };
  const head = { id, type: "message", role: "assistant", model: CLAUDE };
  return {
    reply: { ...head, content: [{ type: "text", text: COMPLETION }], stop_reason: "end_turn", usage },
    events: [
      { type: "message_start", message: { ...head, content: [], usage: { ...usage, output_tokens: 1 } } },
      { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
      { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: COMPLETION } },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: 7 } },
      { type: "message_stop" },
    ],
  };
}

export function chat(id, request = {}, { uncached, written, read } = HIT) {
  const usage = {
    prompt_tokens: uncached + written + read,
    prompt_tokens_details: { cached_tokens: read, cache_write_tokens: written },
    completion_tokens: 7,
    total_tokens: uncached + written + read + 7,
  };
  const head = { id, object: "chat.completion", created: 1_700_000_000, model: GPT };
  const chunk = { ...head, object: "chat.completion.chunk" };
  return {
    reply: {
      ...head,
      choices: [{ index: 0, message: { role: "assistant", content: COMPLETION }, finish_reason: "stop" }],
      usage,
    },
    events: [
      { ...chunk, choices: [{ index: 0, delta: { role: "assistant", content: "" } }] },
      { ...chunk, choices: [{ index: 0, delta: { content: COMPLETION } }] },
      { ...chunk, choices: [{ index: 0, delta: {}, finish_reason: "stop" }] },
      ...(request.stream_options?.include_usage ? [{ ...chunk, choices: [], usage }] : []),
    ],
  };
}

export function responses(id, request = {}, { uncached, written, read } = HIT) {
  const usage = {
    input_tokens: uncached + written + read,
    input_tokens_details: { cached_tokens: read, cache_write_tokens: written },
    output_tokens: 7,
    total_tokens: uncached + written + read + 7,
  };
  const head = { id, object: "response", created_at: 1_700_000_000, model: GPT, output: [] };
  Object.assign(head, { instructions: request.instructions, metadata: { note: SECRET } });
  const item = { type: "message", id: "item", role: "assistant", status: "completed", content: [] };
  const part = { type: "output_text", text: "", annotations: [] };
  const place = { item_id: "item", output_index: 0, content_index: 0 };
  const output = [{ ...item, content: [{ ...part, text: COMPLETION }] }];
  const reply = { ...head, status: "completed", output, usage };
  return {
    reply,
    events: [
      { type: "response.created", response: head },
      { type: "response.output_item.added", output_index: 0, item },
      { type: "response.content_part.added", ...place, part },
      { type: "response.output_text.delta", ...place, delta: COMPLETION, logprobs: [] },
      { type: "response.output_item.done", output_index: 0, item: output[0] },
      { type: "response.completed", response: reply },
    ].map((event, sequence_number) => ({ ...event, sequence_number })),
  };
}

export function gemini(responseId, _request, { uncached, written, read } = HIT) {
  const head = { responseId, modelVersion: GEMINI };
  const usageMetadata = {
    promptTokenCount: uncached + written + read,
    cachedContentTokenCount: read,
    candidatesTokenCount: 7,
  };
  const candidate = (text) => ({ content: { role: "model", parts: [{ text }] } });
  return {
    reply: { ...head, candidates: [{ ...candidate(COMPLETION), finishReason: "STOP" }], usageMetadata },
    events: [
      { ...head, candidates: [candidate(COMPLETION)], usageMetadata: { promptTokenCount: uncached + written + read } },
      { ...head, candidates: [{ ...candidate(""), finishReason: "STOP" }], usageMetadata },
    ],
  };
}

export function converse(_id, _request, { uncached, written, read } = HIT) {
  const usage = {
    inputTokens: uncached,
    cacheWriteInputTokens: written,
    cacheReadInputTokens: read,
    outputTokens: 7,
    totalTokens: uncached + written + read + 7,
  };
  const message = { role: "assistant", content: [{ text: COMPLETION }] };
  return {
    reply: { output: { message }, stopReason: "end_turn", usage },
    events: [
      { messageStart: { role: "assistant" } },
      { contentBlockDelta: { contentBlockIndex: 0, delta: { text: COMPLETION } } },
      { contentBlockStop: { contentBlockIndex: 0 } },
      { messageStop: { stopReason: "end_turn" } },
      { metadata: { usage, metrics: { latencyMs: 5 } } },
    ],
  };
}

const APIS = [
  [/\/chat\/completions/, chat],
  [/\/responses/, responses],
  [/generateContent/i, gemini],
  [/\/converse/, converse],
  [/./, messages],
];
