// Why a route's cache misses, and what to change. It can take seconds, so the rest of the page does not wait for it.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, bar, card, name, paged, prose } from "./parts.js";
import { choose, state } from "./state.js";
import { brief, counted, percent, saving, whole } from "./words.js";

const FRESH_FOR = 60_000; // milliseconds
const VISIBLE_SHARE = 0.0005; // any less would read 0%

const CAUSES = {
  first_use: "First use",
  single_use: "Used only once",
  prefix_changed: "Prefix changed",
  expired: "Expired",
  concurrent: "Concurrent calls",
  other_cache: "In another cache",
  unknown: "Unknown",
};

let asked = {};

export async function refresh() {
  const { route, window } = state;
  if (asked.window === window && Date.now() - asked.at < FRESH_FOR) return;
  if (asked.window !== window) state.diagnosis = null;
  const turn = (asked = { window, at: Date.now() });
  const diagnosis = await get("diagnosis", { route, window }).catch((error) => ({ error }));
  if (turn !== asked) return;
  if (diagnosis.error) asked.at = 0;
  choose({ diagnosis });
}

export function causesAndFixes(diagnosis) {
  if (!diagnosis || diagnosis.error) {
    const text = diagnosis ? `The diagnosis failed: ${diagnosis.error.message}.` : "Reading the calls…";
    return card("Why tokens miss", null, h("p.empty", text));
  }
  const { requests, window_requests: all, missed_tokens: missed, truncated } = diagnosis;
  const scope = truncated ? `the latest ${whole(requests)} of ${counted(all, "call")}` : counted(requests, "call");
  const [causes, more] = paged(
    "causes",
    diagnosis.causes.filter(({ share }) => share >= VISIBLE_SHARE),
    5,
    20,
  );
  const nothing = requests ? "No token missed the cache." : "No single calls are kept from this window.";
  return h(
    "div.pair",
    card(
      "Why tokens miss",
      `${brief(missed)} missed in ${scope}`,
      causes.length ? h("ul.findings", causes.map(cause)) : h("p.empty", nothing),
      more,
    ),
    card(
      "What to change",
      truncated ? "Gain on those calls alone" : "Gain, had it been made",
      diagnosis.what_if.length
        ? h("ul.findings", diagnosis.what_if.map(change))
        : h("p.empty", "These calls point to no change."),
    ),
  );
}

function cause({ cause, block, share, explanation }) {
  return h(
    "li",
    h("h3", h("span", CAUSES[cause] ?? cause), block && h("code", name(block))),
    h(
      "span.against",
      bar(share, cause === "first_use" || cause === "unknown" ? "quiet" : "accent"),
      h("b", percent(share)),
    ),
    h("p", prose(explanation)),
  );
}

function change(whatIf, place) {
  const best = place === 0 && (whatIf.gain_usd ?? whatIf.gain_tokens) > 0;
  return h(
    "li",
    h("h3", h("span", prose(whatIf.detail)), best && h("span.tag.accent", "best")),
    amount(whatIf.gain_usd, whatIf.gain_tokens),
    h("p", `The net saving would have been ${saving(whatIf.net_saving_usd, whatIf.net_saving_tokens)}.`),
  );
}

export function firstToken({ hits, misses }) {
  if (!hits && !misses) {
    return card(
      "Time to first token",
      null,
      h("p.empty", prose("Send `ttft_ms` with each call to compare hits with misses.")),
    );
  }
  const slowest = Math.max(hits?.p95_ms ?? 1, misses?.p95_ms ?? 1);
  const row = (label, times) =>
    times &&
    h(
      "li",
      h("h3", label),
      h(
        "span.against",
        bar(times.median_ms / slowest, "accent", times.p95_ms / slowest),
        h("b", `${whole(times.median_ms)} ms`),
      ),
      h("p", `95th percentile ${whole(times.p95_ms)} ms, over ${counted(times.requests, "call")}`),
    );
  return card("Time to first token", "Median", h("ul.findings.times", row("Hits", hits), row("Misses", misses)));
}
