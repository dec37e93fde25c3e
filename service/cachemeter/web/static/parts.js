// The pieces that both pages use. Each state has a sign and a word, so that colour is never the only signal.

import { h } from "./dom.js";
import { choose, linkTo, state } from "./state.js";
import { ago, counted, moment, saving, whole } from "./words.js";

export const OTHER = "__other__";

const DAY = 86_400_000; // milliseconds

const SIGNS = {
  up: "M6 2.5 10.5 9.5h-9z",
  down: "M6 9.5 1.5 2.5h9z",
  dash: "M2 5h8v2H2z",
  ring: "M6 1.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9m0 1.5v3h3a3 3 0 1 1-3-3",
  dot: "M6 2a4 4 0 1 0 0 8 4 4 0 0 0 0-8",
  diamond: "m6 1 5 5-5 5-5-5z",
  pause: "M2.5 2H5v8H2.5zM7 2h2.5v8H7z",
  tick: "m1 6.5 1.3-1.3L4.7 7.6l5-5L11 3.9l-6.3 6.3z",
};
export const VERDICTS = {
  losing: ["bad", "down", "Losing"],
  too_early: ["warn", "ring", "Too early"],
  not_caching: ["quiet", "dash", "Not caching"],
  paying: ["good", "up", "Paying"],
};
const ALERT_STATES = {
  critical: ["bad", "diamond", "Critical"],
  warning: ["warn", "dot", "Warning"],
  waived: ["quiet", "pause", "Waived"],
  resolved: ["good", "tick", "Resolved"],
};
const ALERT_NAMES = {
  CacheBelowBreakEven: "Below break-even",
  CacheBelowTarget: "Below target",
  CacheRegression: "Regression",
  RouteSilent: "Silent",
};

const sign = (name) => h("svg.sign", { viewBox: "0 0 12 12", "aria-hidden": true }, h("path", { d: SIGNS[name] }));
const badge = ([tone, name, word]) => h("span.badge", { class: tone }, sign(name), word);
const rule = (alert) => ALERT_NAMES[alert.alertname] ?? alert.alertname;
const looks = (alert) => ALERT_STATES[alert.state === "firing" ? alert.severity : alert.state];

export const verdict = (figures) => badge(VERDICTS[figures.verdict]);
export const toneOf = (amount) => (amount < 0 ? "bad" : amount > 0 ? "good" : null);
export const name = (text) => h("bdi", text);
export const when = (time) => h("time", { datetime: time, title: moment(time) }, ago(time));
export const amount = (usd, tokens) => h("span.amount", { class: toneOf(usd ?? tokens) }, saving(usd, tokens));
export const net = (figures) => amount(figures.net_saving_usd, figures.net_saving_tokens);

/** The service's sentences put the names of fields in backticks. */
export const prose = (text) => text.split(/`(\w+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export function bar(share, tone, mark) {
  return h(
    "svg.gauge",
    { class: tone, "aria-hidden": true },
    h("rect.track", { y: 4, width: "100%", height: 6, rx: 3 }),
    h("rect.fill", { y: 4, width: `${100 * (share ?? 0)}%`, height: 6, rx: 3 }),
    mark != null && h("line.mark", { x1: `${100 * mark}%`, x2: `${100 * mark}%`, y1: 0, y2: 14 }),
  );
}

export function tile(label, value, note) {
  return h("div.tile", h("dt", label), h("dd.value", value), h("dd.note", note));
}

export function card(title, aside, ...content) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.aside", aside)), content);
}

export function notice(tone, title, ...text) {
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "note" }, h("strong", title), h("p", text));
}

/** The first few of a long list, and a button for more. */
export function paged(list, items, first, step = first) {
  const limit = state[`${list}Shown`] ?? first;
  const more = { "data-key": `more ${list}`, onclick: () => choose({ [`${list}Shown`]: limit + step }) };
  const left = items.length - limit;
  const footer = h("footer", `${whole(limit)} of ${whole(items.length)}`, h("button.link", more, `Show more ${list}`));
  return [items.slice(0, limit), left > 0 && footer];
}

export function alertFlag(alert) {
  const [tone, shape, word] = looks(alert);
  const text = alert.state === "waived" ? word : rule(alert);
  return h("span.flag", { title: `${alert.alertname}: ${word}` }, h("span", { class: tone }, sign(shape)), text);
}

export function alertList(alerts, aside) {
  const [shown, more] = paged("alerts", alerts, 4, 20);
  return alerts.length > 0 && card("Alerts", aside, h("ul.alerts", shown.map(alertItem)), more);
}

function alertItem(alert) {
  const link = { href: linkTo(alert.route), "data-key": `${alert.alertname} ${alert.route} ${alert.starts_at}` };
  return h(
    "li",
    badge(looks(alert)),
    h(
      "span.subject",
      state.route ? h("b", rule(alert)) : [h("a", link, name(alert.route)), h("span.quiet", rule(alert))],
    ),
    h("p", { class: state.route ? null : "clipped" }, prose(alert.summary), closerLook(alert)),
    h("span.since", alert.ends_at ? "ended " : "began ", when(alert.ends_at ?? alert.starts_at)),
  );
}

/** A fresh fall is a sliver of a week's chart, and hardly moves a week's figures. */
function closerLook({ alertname, ends_at: ended, starts_at: began }) {
  const fresh = alertname === "CacheRegression" && !ended && Date.now() - new Date(began) < DAY;
  const zoom = h("button.link", { onclick: () => choose({ window: "24h" }) }, "See the last 24 hours");
  return fresh && state.route && state.window.endsWith("d") && [" ", zoom];
}

/** One line a channel, with its latest answer. */
export function failedDeliveries(deliveries) {
  const line = (channel) => {
    const own = deliveries.filter((delivery) => delivery.channel === channel);
    const refused = own.filter((delivery) => delivery.state === "refused").length;
    const counts = [
      refused && `${counted(refused, "notification")} refused for good`,
      own.length - refused && `${counted(own.length - refused, "notification")} still being retried`,
    ];
    const [{ alertname, route, answer }] = own;
    const latest = ["The latest was ", alertname, " on ", name(route), answer ? `: ${answer}.` : "."];
    return h("span.line", h("b", name(channel)), `: ${counts.filter(Boolean).join(", ")}. `, latest);
  };
  const channels = [...new Set(deliveries.map((delivery) => delivery.channel))];
  const cure = h("span.line", "Check the channels with ", h("code", "cachemeter test-alert"), ".");
  return channels.length > 0 && notice("bad", "Some alerts have not been delivered", channels.map(line), cure);
}
