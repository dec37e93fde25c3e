// The frame of both pages, and keeping them up to date.

import { draw, h } from "./dom.js";
import * as overview from "./overview.js";
import { notice } from "./parts.js";
import * as route from "./route.js";
import { choose, linkTo, state, WINDOWS } from "./state.js";
import { clock } from "./words.js";

const REFRESH_EVERY = 15_000; // milliseconds

const page = state.route ? route : overview;
let data, loadedWindow, updatedAt, failure, timer;
let latest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const outcome = await page.load().catch((error) => error);
  if (turn !== latest) return; // the reader has chosen another window since
  failure = outcome instanceof Error ? outcome : null;
  if (!failure) [data, loadedWindow, updatedAt] = [outcome, state.window, new Date()];
  else if (loadedWindow !== state.window) data = loadedWindow = null;
  render();
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_EVERY);
}

function render() {
  const content = data ? page.view(data) : !failure && h("p.empty", "Loading…");
  const busy = loadedWindow !== state.window && !failure;
  draw(document.body, [header(), h("main", { "aria-busy": busy }, failure && trouble(), content)]);
}

function header() {
  const pick = (window) =>
    h("button", { "aria-pressed": window === state.window, onclick: () => choose({ window }) }, window);
  return h(
    "header.bar",
    h("a.brand", { href: linkTo() }, h("img", { src: "static/icon.svg", alt: "" }), "cachemeter"),
    h("span.updated", updatedAt && `Updated ${clock(updatedAt)}`),
    h("div.picker", { role: "group", "aria-label": "Window" }, Object.keys(WINDOWS).map(pick)),
  );
}

function trouble() {
  return notice(
    "bad",
    data ? `These figures are from ${clock(updatedAt)}` : "The figures could not be loaded",
    `The last request failed: ${failure.message}. The page keeps trying. `,
    h("button.link", { onclick: refresh }, "Try now"),
  );
}

addEventListener("chosen", ({ detail }) => {
  if (detail.window) {
    failure = null;
    refresh();
  }
  render();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.title = state.route ? `${state.route} · cachemeter` : "cachemeter";
render();
refresh();
