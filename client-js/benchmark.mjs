/**
 * What `meter.fetch` adds to an SDK's own time on a 1 MB prompt whose text is new on each call.
 *
 * The provider and the service are stand-ins in another process, and answer at once. "Call" is the median time until
 * the app has its reply, and "thread" the median time for which the call keeps the app's event loop busy. "CPU" is the
 * mean over all of the process's threads, and so includes the fingerprinting that the app does not wait for.
 */

import { fork } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { setTimeout } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import { Meter } from "cachemeter-client";
import OpenAI from "openai";
import { CLAUDE, chat, GPT, messages, responses, sse } from "./test/standin.mjs";

const PROMPT_BYTES = 1_000_000;
const SENTENCE = "The tenant shall keep the premises in good repair.\n";
const [WARM_UP, ROUNDS] = [10, 70];
const PAUSE_MS = 10; // for a call's background work to end before the next is timed

async function serve() {
  const { events } = chat("id", { stream_options: { include_usage: true } });
  const answers = {
    "/v1/usage": ["application/json", '{"rejected": []}'],
    "/v1/messages": ["application/json", JSON.stringify(messages("id").reply)],
    "/chat/completions": ["application/json", JSON.stringify(chat("id").reply)],
    "/responses": ["application/json", JSON.stringify(responses("id").reply)],
    "/stream/chat/completions": ["text/event-stream", [...Array(100).fill(events[1]), ...events].map(sse).join("")],
  };
  const server = http.createServer((request, response) => {
    const [type, body] = answers[request.url];
    request.resume().on("end", () => response.writeHead(200, { "content-type": type }).end(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  process.on("disconnect", () => process.exit()).send(`http://127.0.0.1:${server.address().port}`);
}

const CALLS = {
  Messages: (options) => {
    const client = new Anthropic(options);
    const request = { model: CLAUDE, max_tokens: 99, cache_control: { type: "ephemeral" } };
    return (turns) => client.messages.create({ ...request, messages: turns });
  },
  Chat: (options) => {
    const client = new OpenAI(options);
    return (turns) => client.chat.completions.create({ model: GPT, messages: turns });
  },
  "Chat stream": (options) => {
    const client = new OpenAI({ ...options, baseURL: `${options.baseURL}/stream` });
    return async (turns) => {
      for await (const _ of await client.chat.completions.create({ model: GPT, messages: turns, stream: true }));
    };
  },
  Responses: (options) => {
    const client = new OpenAI(options);
    return (turns) => client.responses.create({ model: GPT, input: turns });
  },
};

function conversation(length, edition) {
  const text = SENTENCE.repeat(PROMPT_BYTES / length / SENTENCE.length);
  const turn = (_, index) => ({ role: index % 2 ? "assistant" : "user", content: [edition, index, text].join(" ") });
  return Array.from({ length }, turn);
}

async function time(call, turns) {
  const [cpu, loop, started] = [process.cpuUsage(), performance.eventLoopUtilization(), performance.now()];
  await call(turns);
  const elapsed = performance.now() - started;
  await setTimeout(PAUSE_MS);
  const { user, system } = process.cpuUsage(cpu);
  return { call: elapsed, thread: performance.eventLoopUtilization(loop).active, cpu: (user + system) / 1000 };
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

/** The two take turns, so that a busy moment slows both alike. */
async function compare(bare, metered, length) {
  const rounds = [];
  for (let round = 0; round < WARM_UP + ROUNDS; round++) {
    rounds.push([await time(bare, conversation(length, round)), await time(metered, conversation(length, round))]);
  }
  return Object.entries({ call: median, thread: median, cpu: mean }).map(([measure, average]) => {
    const [own, total] = [0, 1].map((side) => average(rounds.slice(WARM_UP).map((round) => round[side][measure])));
    const added = (total / own - 1).toLocaleString("en", { style: "percent", signDisplay: "always" });
    return `${own.toFixed(2)} ms ${added.padStart(5)}`;
  });
}

async function main() {
  const standIns = fork(import.meta.filename, ["serve"]);
  const [baseURL] = await once(standIns, "message");
  const meter = new Meter({ url: baseURL });
  const printRow = (name, cells) => console.log(name.padEnd(30) + cells.map((cell) => cell.padStart(18)).join(""));

  printRow("SDK's own time, and added", ["call", "thread", "CPU"]);
  for (const length of [1, 200]) {
    for (const [name, connect] of Object.entries(CALLS)) {
      const options = { apiKey: "unused", baseURL };
      const metered = connect({ ...options, fetch: meter.fetch({ route: "qa" }) });
      printRow(`${name}, ${length} message(s)`, await compare(connect(options), metered, length));
    }
  }
  await meter.close();
  console.log(`\ndropped: ${meter.dropped}`);
  standIns.disconnect();
}

await (process.argv[2] === "serve" ? serve() : main());
