// One route: what it costs, since when, why, and what to do.

import { get } from "./api.js";
import { hitRates, money } from "./chart.js";
import * as diagnosis from "./diagnosis.js";
import { h } from "./dom.js";
import {
  alertList,
  card,
  failedDeliveries,
  name,
  net,
  notice,
  OTHER,
  paged,
  prose,
  tile,
  verdict,
  when,
} from "./parts.js";
import { linkTo, period, state } from "./state.js";
import { FIGURES, table } from "./table.js";
import { quietWindow } from "./welcome.js";
import { brief, counted, dollars, moment, percent, whole } from "./words.js";

const STEPS = { "24h": "30m" }; // the service's own choice is too fine to read on a quiet route

export async function load() {
  const { route, window } = state;
  const [{ routes }, models, { steps }, { alerts }, details, { deliveries }] = await Promise.all([
    get("routes", { route, window }),
    get("routes", { route, window, by: "model" }),
    get("history", { route, window, step: STEPS[window] }).catch(() => get("history", { route, window })),
    get("alerts", { route }),
    get("route", { route }),
    get("deliveries"),
  ]);
  if (routes.length && window === state.window) diagnosis.refresh();
  const own = deliveries.filter((delivery) => delivery.route === details.route);
  return { figures: routes[0], models: models.routes, steps, alerts, details, deliveries: own };
}

export function view({ figures, models, steps, alerts, details, deliveries }) {
  const found = state.diagnosis?.first_token && state.diagnosis;
  return [
    title(figures, details),
    failedDeliveries(deliveries),
    figures && totals(figures),
    h("div.notices", figures && caveats(figures), waiver(details)),
    alertList(alerts, "Open, or resolved in the last 7 days"),
    figures
      ? [
          h(
            "div.pair",
            card("Hit rates", "Caching pays above the break-even", hitRates(steps, figures, details.target_hit_rate)),
            card("Net saving", "Against not caching at all", money(steps, figures)),
          ),
          diagnosis.causesAndFixes(state.diagnosis),
          found?.releases.length > 0 && releases(found),
          breakdown(
            "Models",
            null,
            "Model",
            models.map((row) => ({ ...row, label: modelName(row) })),
          ),
          h("div.pair", found && diagnosis.firstToken(found.first_token), tokens(figures)),
        ]
      : details.last_seen
        ? quietWindow()
        : unknown(),
    rebaselines(details),
  ];
}

function title(figures, { route, labels, last_seen: seen, max_silence: silence }) {
  return h(
    "div.title",
    h("a.back", { href: linkTo() }, "All routes"),
    h("h1", name(route)),
    figures && verdict(figures),
    Object.entries(labels).map(([label, value]) => h("span.tag", name(`${label}=${value}`))),
    h("p", seen && ["Last call ", when(seen)], seen && silence && `; it may be silent for ${silence}`),
  );
}

function totals(figures) {
  const ratio = figures.cost_ratio == null ? "" : `${percent(figures.cost_ratio)} of uncached cost`;
  return h(
    "dl.tiles",
    tile("Net saving", net(figures), `in ${period()}`),
    tile("Prefix hit rate", percent(figures.prefix_hit_rate), `break-even is ${percent(figures.break_even_hit_rate)}`),
    tile("Input cost", dollars(figures.input_cost_usd), ratio),
    tile("Calls", whole(figures.requests), `${percent(figures.request_hit_rate)} had a cache read`),
  );
}

function caveats({ route, verdict, requests, unpriced_requests: unpriced, assumed_models: assumed }) {
  const models = assumed.map((model, place) => [place ? ", " : "", h("code", name(model))]);
  return [
    route === OTHER &&
      notice(
        "quiet",
        "This is not one route",
        prose("Calls are counted here once `max_routes` is reached, and never alert. "),
        "Raise it, or keep ids out of route names.",
      ),
    verdict === "too_early" &&
      notice(
        "warn",
        "Too early to call this a loss",
        "Writes have cost more than reads have saved, but on too few calls, or on entries that may still be read.",
      ),
    verdict === "not_caching" &&
      notice(
        "quiet",
        "This route does not use the cache",
        "No call wrote or read. Its prefix may be unmarked, or too short to cache.",
      ),
    (unpriced > 0 || assumed.length > 0) &&
      notice(
        "warn",
        unpriced ? "Some prices are missing" : "Some rates are assumed",
        unpriced > 0 && `The dollar figures leave out ${whole(unpriced)} of ${counted(requests, "call")}. `,
        assumed.length > 0 && ["Usual cache multipliers are assumed for ", models, ". "],
        ["Give the real ones under ", h("code", "[models]"), " in the configuration, and every window is corrected."],
      ),
  ];
}

function waiver({ waiver }) {
  if (!waiver) return null;
  const { active, until, owner, reason } = waiver;
  const effect = active ? "Break-even and target alerts are sent to no one." : "Its alerts are sent again.";
  const heading = active ? `Waived until ${until}` : `The waiver ended on ${until}`;
  return notice(active ? "quiet" : "warn", heading, h("q", name(reason)), " Owner: ", name(owner), `. ${effect}`);
}

function modelName({ model, assumed_models: assumed }) {
  const caveat = model === OTHER ? "models beyond max_models" : assumed.length > 0 && "assumed rates";
  return [name(model), caveat && h("span.tag", caveat)];
}

function releases({ releases, truncated }) {
  const label = ({ release, first_seen: first }) => [
    name(release ?? "None given"),
    h("span.from", `from ${moment(first)}`),
  ];
  const rows = releases.map((release) => ({ ...release.figures, label: label(release) }));
  return breakdown("Releases", truncated ? "Of the latest calls only" : "Latest first", "Release", rows);
}

function breakdown(title, aside, subject, rows) {
  const [shown, more] = paged(title.toLowerCase(), rows, 6, 20);
  const columns = { route: { title: subject, cell: (row) => row.label }, ...FIGURES };
  return card(title, aside, table(columns, shown), more);
}

function tokens(figures) {
  const row = (label, value) => h("li", h("h3", label), h("span.amount", value));
  return card(
    "Input tokens",
    null,
    h(
      "ul.findings.tight",
      row("Read from the cache", brief(figures.cache_read_tokens)),
      row("Written to it", brief(figures.cache_creation_tokens)),
      row("Uncached", brief(figures.uncached_tokens)),
      row("The most that fixing misses could save", dollars(figures.miss_cost_usd)),
    ),
  );
}

function rebaselines({ rebaselines }) {
  const item = ({ at, reason }) => h("li", h("h3", moment(at)), h("p", name(reason)));
  const aside = "Rules see only the calls since the latest";
  return rebaselines.length > 0 && card("Rebaselines", aside, h("ul.findings", rebaselines.map(item)));
}

function unknown() {
  return h(
    "section.card.blank",
    h("h2", "No calls have arrived for this route"),
    h("p", "Names must match exactly, capitals included. It may also have been deleted."),
    h("p", h("a", { href: linkTo() }, "See the routes that have calls")),
  );
}
