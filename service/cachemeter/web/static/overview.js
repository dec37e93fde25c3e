// Every route, worst first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { alertFlag, alertList, card, failedDeliveries, name, OTHER, paged, tile } from "./parts.js";
import { choose, linkTo, period, state } from "./state.js";
import { FIGURES, sorted, table } from "./table.js";
import { firstCall, quietWindow } from "./welcome.js";
import { counted, dollars, whole } from "./words.js";

const EVER = "3650d";
const [WAIVED, WARNING, CRITICAL] = [1, 2, 3];
const urgency = ({ state, severity }) => (state === "waived" ? WAIVED : severity === "warning" ? WARNING : CRITICAL);

const COLUMNS = {
  route: { title: "Route", cell: routeCell, key: (row) => row.route },
  ...FIGURES,
  flags: {
    title: "Alerts",
    cell: (row) => row.alerts.map(alertFlag),
    key: (row) => Math.max(0, ...row.alerts.map(urgency)),
    falls: true,
  },
};

export async function load() {
  const [{ routes }, { alerts }, { deliveries }] = await Promise.all([
    get("routes", { window: state.window }),
    get("alerts"),
    get("deliveries"),
  ]);
  const open = alerts.filter((alert) => alert.state !== "resolved");
  const rows = new Map(routes.map((row) => [row.route, { ...row, alerts: [] }]));
  for (const alert of open) rows.get(alert.route)?.alerts.push(alert);
  const unused = !routes.length && !(await get("routes", { window: EVER })).routes.length;
  return { rows: [...rows.values()], open, deliveries, unused };
}

export function view({ rows, open, deliveries, unused }) {
  return [
    !unused && h("div.title", h("h1", "Is caching paying?"), h("p", `${counted(rows.length, "route")} in ${period()}`)),
    failedDeliveries(deliveries),
    rows.length > 0 && totals(rows, open),
    alertList(
      open.filter((alert) => alert.state === "firing"),
      "Firing now, whatever the window",
    ),
    unused ? firstCall() : rows.length ? routeList(rows) : quietWindow(),
  ];
}

function totals(rows, open) {
  const having = (verdict) => rows.filter((row) => row.verdict === verdict);
  const sum = (some, figure) => {
    const priced = some.filter((row) => row[figure] != null);
    return some.length && !priced.length ? null : Math.abs(priced.reduce((total, row) => total + row[figure], 0));
  };
  const money = (label, some, tone) =>
    tile(
      label,
      h("span", { class: some.length ? tone : null }, dollars(sum(some, "net_saving_usd"))),
      `on ${counted(some.length, "route")}`,
    );
  const count = (level) => open.filter((alert) => urgency(alert) === level).length;
  const unpriced = sum(rows, "unpriced_requests");
  return h(
    "dl.tiles",
    money("Lost to caching", having("losing"), "bad"),
    money("Saved by caching", having("paying"), "good"),
    tile(
      "Input cost",
      dollars(sum(rows, "input_cost_usd")),
      counted(sum(rows, "requests"), "call") + (unpriced ? `, ${whole(unpriced)} with no price` : ""),
    ),
    tile(
      "Alerts firing",
      whole(count(CRITICAL) + count(WARNING)),
      `${whole(count(CRITICAL))} critical, ${whole(count(WARNING))} warning`,
    ),
  );
}

function routeList(rows) {
  const wanted = state.filter.trim().toLowerCase();
  const matching = rows.filter((row) => row.route.toLowerCase().includes(wanted));
  const [shown, more] = paged("routes", sorted(COLUMNS, matching), 50, 200);
  const filter = h("input", {
    type: "search",
    placeholder: "Filter routes",
    "aria-label": "Filter routes",
    value: state.filter,
    oninput: (event) => choose({ filter: event.target.value, routesShown: null }),
  });
  return card(
    "Routes",
    filter,
    table(COLUMNS, shown, { sortable: true }),
    !shown.length && h("p.empty", { role: "status" }, "No route's name contains “", name(state.filter), "”."),
    more,
  );
}

function routeCell(row) {
  const unpriced = row.unpriced_requests === row.requests ? "no price" : row.unpriced_requests && "partly priced";
  const caveat =
    row.route === OTHER ? "routes beyond max_routes" : unpriced || (row.assumed_models.length && "assumed rates");
  const link = h("a", { href: linkTo(row.route), "data-key": `route ${row.route}` }, name(row.route));
  return [link, Boolean(caveat) && h("span.tag", caveat)];
}
