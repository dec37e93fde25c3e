// What the reader has chosen. What is worth sharing lives in the address, so that links and Back keep it.

export const WINDOWS = { "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };

const DEFAULTS = { route: "", window: "7d", filter: "", sort: "" };
const query = new URLSearchParams(location.search);

export const state = Object.fromEntries(
  Object.entries(DEFAULTS).map(([name, usual]) => [name, query.get(name) || usual]),
);
if (!Object.hasOwn(WINDOWS, state.window)) state.window = DEFAULTS.window;

export const period = () => `the last ${WINDOWS[state.window]}`;

/** A link to a route's page, or with no route to the overview, in the same window. */
export const linkTo = (route) => link({ route, window: state.window });

export function choose(changes) {
  const before = link(state);
  Object.assign(state, changes);
  dispatchEvent(new CustomEvent("chosen", { detail: changes }));
  if (link(state) !== before) history.replaceState(null, "", link(state));
}

function link(chosen) {
  const unusual = Object.keys(DEFAULTS).filter((name) => chosen[name] && chosen[name] !== DEFAULTS[name]);
  return unusual.length ? `?${new URLSearchParams(unusual.map((name) => [name, chosen[name]]))}` : "./";
}
