/** Turns a reply and what is known about its call into a line for the service. */

import { randomUUID } from "node:crypto";
import data from "./formats/data/replies.json";
import { type Fields, firstAt } from "./formats/json";
import { label, sendable } from "./formats/sendable";

// LangChain makes up the `id` of its messages, and keeps the provider's elsewhere.
const ID_PATHS = [...data.fields.langchain_id, ...data.fields.id, ...data.litellm.fields.id];
const TIME_PATHS = [...data.fields.timestamp, ...data.litellm.fields.started];
const TAG_NAMES = Object.entries(data.fields).flatMap(([name, paths]) => (paths.includes(name) ? [name] : []));

/** The tags that the service knows and that have a value, so that they can be spread over others. */
export function givenTags(tags: object | undefined): Fields {
  const given = Object.entries(tags ?? {}).filter(([name]) => TAG_NAMES.includes(name));
  return Object.fromEntries(
    given.map(([name, value]) => [name, label(value)]).filter(([, value]) => value !== undefined),
  );
}

/** What may be sent of a reply. It has an id and a time, so that a late or repeated send counts once and on time. */
export function recordOf(reply: unknown, tags: Fields): Fields {
  const allowed = sendable(reply);
  const record: Fields = { ...allowed, id: firstAt(allowed, ID_PATHS), ...tags };
  record.id ||= randomUUID();
  if (!firstAt(record, TIME_PATHS)) record.timestamp = Date.now() / 1000;
  return record;
}

/** One line of JSON. What the request showed fills in only what the record does not say. */
export function encode(record: Fields, { model, ...evidence }: Fields): string {
  const namesModel = firstAt(record, data.fields.model) !== undefined;
  return `${JSON.stringify({ ...evidence, ...record, ...(!namesModel && { model: label(model) }) })}\n`;
}
