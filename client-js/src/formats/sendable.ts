/** The part of a reply that may leave the app: counts and labels, left where the reply had them. */

import data from "./data/replies.json";
import { type Fields, fieldsOf, firstAt, isObject, isSet, valueAt } from "./json";

/** Gives the part of a value that may be sent, or undefined. */
type Filter = (value: unknown) => unknown;

export type StreamFormat = Exclude<keyof typeof data.streams, "about">;

const COUNT_KEY = new RegExp(data.counts.key, "i");
const WORD = new RegExp(data.counts.word);
const NUMERAL = new RegExp(data.counts.numeral);
const GARBLED = "?"; // the service refuses such a count, where it would read a missing one as zero

/** A copy of the allowed fields of a whole reply, a bare usage or a flat record. */
export function sendable(reply: unknown): Fields {
  const record = allowed(reply);
  if (!isObject(reply) || firstAt(record, data.usage)) return record;
  const ownCounts = Object.entries(reply).filter(([key]) => COUNT_KEY.test(key));
  return { ...counts(Object.fromEntries(ownCounts)), ...record };
}

/** Whether a sendable reply has a usage with a number in it. */
export function hasCounts(record: Fields): boolean {
  return Object.values(firstAt(record, data.usage) ?? {}).some(Number.isInteger);
}

/** A streamed reply as it stands after one more event: undefined until its counts have arrived. */
export function fold(format: StreamFormat, reply: Fields | undefined, event: unknown): Fields | undefined {
  const stream: { reply: string; usage?: string } = data.streams[format];
  const latest = sendable(valueAt(event, stream.reply));
  if (hasCounts(latest)) return latest;
  const usage = stream.usage && valueAt(event, stream.usage);
  // These counts are cumulative, and the input can grow.
  return reply && usage ? { ...reply, usage: { ...counts(reply.usage), ...counts(usage) } } : reply;
}

/** A short text or a number. */
export function label(value: unknown): unknown {
  if (typeof value === "string") return value.slice(0, data.counts.max_label).toWellFormed();
  if (typeof value === "bigint") return String(value);
  if (value instanceof Date) return value.toJSON() ?? undefined;
  return typeof value === "number" || typeof value === "boolean" ? value : undefined;
}

/** A copy of a usage's numbers, whatever their keys, as providers keep adding new ones. */
function counts(usage: unknown): Fields {
  const kept: Fields = {};
  for (const [key, value] of Object.entries(fieldsOf(usage))) {
    const safe = count(key, value);
    if (safe !== undefined) kept[key] = safe;
  }
  return kept;
}

function count(key: string, value: unknown): unknown {
  if (typeof value === "string") {
    if ((data.counts.word_keys.includes(key) ? WORD : NUMERAL).test(value)) return value;
    return COUNT_KEY.test(key) ? GARBLED : undefined;
  }
  if (typeof value === "number") return Number.isFinite(value) ? value : GARBLED;
  if (Array.isArray(value)) return value.map(counts).filter(isSet);
  return isObject(value) && isSet(value) ? counts(value) : label(value);
}

/** LiteLLM's tags that are meant for cachemeter. The others may name a user. */
function ownTags(tags: unknown): unknown {
  const isOwn = (tag: unknown) =>
    typeof tag === "string" && data.litellm.tag_names.some((name) => tag.startsWith(`${name}:`));
  return Array.isArray(tags) ? tags.filter(isOwn).map(label) : undefined;
}

/** Keeps only what is at the paths of `leaves`, each through its own filter. */
function objectFilter(leaves: Map<string, Filter>): (value: unknown) => Fields {
  const branches = new Map<string, Map<string, Filter>>();
  for (const [path, leaf] of leaves) {
    const [key = "", ...rest] = path.split(".");
    branches.set(key, (branches.get(key) ?? new Map()).set(rest.join("."), leaf));
  }
  const filters = [...branches].map(([key, inner]) => ({ key, filter: inner.get("") ?? objectFilter(inner) }));

  return (value) => {
    const kept: Fields = {};
    if (!isObject(value)) return kept;
    for (const { key, filter } of filters) {
      const field = value[key];
      if (field === undefined || field === null) continue;
      // A streamed result of the Vercel AI SDK makes a promise for each field that is read. Its failure is not ours.
      if (field instanceof Promise) field.catch(() => {});
      const safe = filter(field);
      if (safe !== undefined && (typeof safe !== "object" || isSet(safe))) kept[key] = safe;
    }
    return kept;
  };
}

const LABEL_PATHS = [data.labels, ...Object.values(data.fields), ...Object.values(data.litellm.fields)].flat();

const allowed = objectFilter(
  new Map<string, Filter>([
    ...LABEL_PATHS.map((path) => [path, label] as const),
    ...data.usage.map((path) => [path, counts] as const),
    [data.litellm.tags, ownTags],
  ]),
);
