// What to show where there are no calls.

import { address } from "./api.js";
import { h } from "./dom.js";
import { choose, period, state } from "./state.js";

const RECORD = `{
  "route": "my-first-route",
  "model": "claude-sonnet-4-6",
  "usage": {
    "input_tokens": 300,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 50000
  }
}`;

export function firstCall() {
  return h(
    "section.card.blank",
    h("h1", "Send your first call"),
    h("p", "Post the usage from any LLM reply, with a name for the route that made it. It will appear here."),
    h("pre", `curl ${address("v1/usage")} -d '${RECORD}'`),
    h("p", "If the service has a token, add ", h("code", '-H "Authorization: Bearer $TOKEN"'), "."),
    h(
      "p",
      ["To load logs that you already have, run ", h("code", "cachemeter import FILE"), ". "],
      ["To look around first, run ", h("code", "cachemeter demo --port 0"), "."],
    ),
  );
}

export function quietWindow() {
  const widen = h("button.link", { onclick: () => choose({ window: "30d" }) }, "Look at the last 30 days");
  const older = ["Older figures are kept: see ", h("code", "cachemeter report --from DATE"), "."];
  return h("section.card.blank", h("h2", `No calls in ${period()}`), h("p", state.window === "30d" ? older : widen));
}
