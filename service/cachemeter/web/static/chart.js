// Charts of the steps of /v1/history. Across, everything is a percentage, so a chart fits any width unmeasured.

import { h } from "./dom.js";
import { toneOf } from "./parts.js";
import { choose, state } from "./state.js";
import { brief, briefDollars, clock, counted, day, dollars, moment, percent, saving } from "./words.js";

const HEIGHT = 168;
const MINUTE = 60_000;
const TICK_MINUTES = [10, 240, 1440, 5 * 1440];

export function hitRates(steps, whole, target) {
  const scale = { ticks: [0, 0.25, 0.5, 0.75, 1], label: percent };
  // A step without writes cannot tell which lifetime the route pays for, so it takes the window's break-even.
  const breakEven = (step) => (step.cache_creation_tokens ? step : whole).break_even_hit_rate;
  const lines = [
    ["prefix", "Prefix", (step) => step.prefix_hit_rate],
    ["even", "Break-even", breakEven],
    ["token", "Token", (step) => step.token_hit_rate],
    ...(target ? [["target", "Token target", () => target]] : []),
  ];
  const readings = (step) => lines.map(([style, name, rate]) => [style, name, percent(rate(step))]);
  const marks = (y) =>
    lines
      .map(([style, , rate]) =>
        line(
          style,
          steps.map((step) => y(rate(step))),
        ),
      )
      .reverse();
  return chart("Hit rates", steps, whole, scale, marks, readings);
}

export function money(steps, whole) {
  const priced = whole.net_saving_usd != null;
  const values = steps.map((step) => (priced ? step.net_saving_usd : step.net_saving_tokens));
  const ticks = roundTicks(Math.min(0, ...values), Math.max(0, ...values));
  const scale = { ticks, label: !priced ? brief : ticks.every(Number.isInteger) ? briefDollars : dollars };
  const readings = (step) => [
    [null, "Net saving", step.requests ? saving(step.net_saving_usd, step.net_saving_tokens) : dollars(null)],
    [null, "Input cost", dollars(step.input_cost_usd)],
  ];
  const width = 100 / steps.length;
  const column = (y, value, place) =>
    h("rect.column", {
      class: toneOf(value),
      x: `${(place + 0.12) * width}%`,
      width: `${0.76 * width}%`,
      y: Math.min(y(value), y(0)),
      height: Math.max(Math.abs(y(value) - y(0)), 1),
    });
  const marks = (y) => values.map((value, place) => Boolean(value) && column(y, value, place));
  return chart("Net saving", steps, whole, scale, marks, readings);
}

/** The figures above the plot are those of the step that is pointed at, in every chart at once, else the window's. */
function chart(title, steps, whole, { ticks, label }, marks, readings) {
  const [low, high] = [ticks[0], ticks.at(-1)];
  const y = (value) => (value == null ? null : (HEIGHT * (high - value)) / (high - low));
  const place = steps.findIndex((step) => step.start === state.pointedAt);
  const shown = steps[place] ?? whole;
  const span = place < 0 ? "Whole window" : `${moment(shown.start)} to ${clock(new Date(shown.end))}`;
  const caption = `${span}, ${counted(shown.requests, "call")}`;
  const spoken = [caption, ...readings(shown).map(([, name, value]) => `${name} ${value}`)].join(", ");
  const reading = ([style, name, value]) =>
    h("span", style && h("svg.key", h(`line.series.${style}`, { x2: 16, y1: 5, y2: 5 })), name, h("b", value));
  const level = (tick) => [
    h("line.grid", { class: tick ? null : "zero", x2: "100%", y1: y(tick), y2: y(tick) }),
    h("text.level", { x: -8, y: y(tick) + 4 }, label(tick)),
  ];
  const cursor = `${(100 * (place + 0.5)) / steps.length}%`;
  return h(
    "figure.chart",
    h("figcaption", h("div.readings", readings(shown).map(reading)), h("div.quiet", caption)),
    h(
      "div.plot",
      { ...pointing(steps, place), "aria-label": `${title} over time`, "aria-valuetext": spoken },
      h(
        "svg",
        { height: HEIGHT, "aria-hidden": true },
        timeAxis(new Date(steps[0].start), new Date(steps.at(-1).end)),
        ticks.map(level),
        marks(y),
        place >= 0 && h("line.cursor", { x1: cursor, x2: cursor, y2: HEIGHT }),
      ),
    ),
  );
}

/** A null breaks the line. Each run begins with a stroke of no length, which shows a lone step as a dot. */
function line(style, heights) {
  const point = (y, place) => {
    if (y == null) return "";
    return heights[place - 1] == null ? `M${place + 0.5} ${y.toFixed(1)}h0` : `L${place + 0.5} ${y.toFixed(1)}`;
  };
  const alone = (y, place) => heights[place - 1] == null && heights[place + 1] == null;
  return h(
    "svg",
    { viewBox: `0 0 ${heights.length} ${HEIGHT}`, height: HEIGHT, preserveAspectRatio: "none" },
    h(`path.series.${style}`, { d: heights.map(point).join("") }),
    h(`path.series.dots.${style}`, { d: heights.map((y, place) => (alone(y, place) ? point(y, place) : "")).join("") }),
  );
}

function pointing(steps, place) {
  const last = steps.length - 1;
  const pointAt = (to) => {
    const pointedAt = to == null ? null : steps[Math.min(Math.max(to, 0), last)].start;
    if (pointedAt !== state.pointedAt) choose({ pointedAt });
  };
  const follow = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointAt(Math.floor(((clientX - left) / width) * steps.length));
  };
  const now = place < 0 ? last : place;
  const moves = { ArrowLeft: now - 1, ArrowRight: now + 1, PageDown: now - 12, PageUp: now + 12, Home: 0, End: last };
  return {
    role: "slider",
    tabindex: 0,
    "aria-valuemin": 0,
    "aria-valuemax": last,
    "aria-valuenow": now,
    onpointerdown: follow,
    onpointermove: follow,
    onpointerleave: ({ pointerType }) => pointerType === "touch" || pointAt(null),
    onfocus: () => pointAt(now),
    onblur: () => queueMicrotask(() => pointAt(null)), // drawing can itself cause a blur
    onkeydown(event) {
      if (!(event.key in moves)) return;
      event.preventDefault();
      pointAt(moves[event.key]);
    },
  };
}

/** Ticks fall on round times of the reader's own clock. */
function timeAxis(start, end) {
  const minutes = TICK_MINUTES.find((every) => (end - start) / (every * MINUTE) < 9) ?? TICK_MINUTES.at(-1);
  const ticks = [];
  for (let n = 0; ; n++) {
    const at = new Date(start.getFullYear(), start.getMonth(), start.getDate(), 0, n * minutes);
    if (at > end) return ticks;
    if (at < start) continue;
    const x = `${(100 * (at - start)) / (end - start)}%`;
    const text = h(
      "text.time",
      { x, y: HEIGHT + 20, class: n % 2 ? "minor" : null },
      minutes < 1440 ? clock(at) : day(at),
    );
    ticks.push(h("line.grid", { x1: x, x2: x, y1: HEIGHT, y2: HEIGHT + 5 }), text);
  }
}

function roundTicks(low, high) {
  const rough = (high - low || 4) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, n) => (first + n) * step);
}
