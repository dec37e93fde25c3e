// Numbers and times as a person reads them. Numbers match the alerts' own text; times are in the reader's zone.

const NONE = "–";
const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const usd = (options) => numbers({ style: "currency", currency: "USD", ...options });
const times = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const orNone = (format) => (value) => (value == null ? NONE : format(value).replace("-", "−"));

const DOLLARS = Object.fromEntries(
  [0, 2, 4].map((n) => [n, usd({ minimumFractionDigits: n, maximumFractionDigits: n })]),
);
const decimals = (size) => (size >= 1000 ? 0 : size > 0 && size < 0.01 ? 4 : 2);
const withSign = (format) => (value) => (value > 0 ? "+" : "") + format(value);

export const whole = orNone(numbers({ maximumFractionDigits: 0 }));
export const brief = orNone(numbers({ notation: "compact", maximumSignificantDigits: 3 }));
export const percent = orNone(numbers({ style: "percent", maximumFractionDigits: 1 }));
export const dollars = orNone((amount) => DOLLARS[decimals(Math.abs(amount))](amount));
export const briefDollars = orNone(usd({ notation: "compact", maximumSignificantDigits: 3 }));
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** In dollars, or in tokens where no call has a price. */
export const saving = (amount, tokens) =>
  amount == null ? `${withSign(brief)(tokens)} tokens` : withSign(dollars)(amount);

export const clock = times({ timeStyle: "short" });
export const day = times({ day: "numeric", month: "short" });
export const moment = (time) => `${day(new Date(time))}, ${clock(new Date(time))}`;

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} hours ago` : `${Math.round(minutes / 1440)} days ago`;
}
