/**
 * A Chat stream gives its usage only if it is asked to, in an event of its own that an app may not expect.
 *
 * A quote inside a JSON string is escaped, so the patterns here match keys alone, without the cost of parsing the body.
 */

import { fieldsOf, isSet } from "./formats/json";

export function asksForStream(json: string): boolean {
  return /"stream"\s*:\s*true/.test(json);
}

/** The body that asks for the usage, or undefined if the app's own will do. */
export function withUsageAsked(json: string): string | undefined {
  if (!asksForStream(json) || /"include_usage"\s*:\s*true/.test(json)) return undefined;
  if (!/"stream_options"/.test(json)) return json.replace("{", '{"stream_options":{"include_usage":true},');
  try {
    const body = JSON.parse(json);
    return JSON.stringify({ ...body, stream_options: { ...body.stream_options, include_usage: true } });
  } catch {
    return undefined;
  }
}

/** Whether a status is how gateways answer a field that they do not know, or a body that was changed after signing. */
export function mayBeRefusal(status: number): boolean {
  return [400, 401, 403, 422].includes(status);
}

/** Who answers a request: a gateway may pass each model to another server. */
export function serverOf(url: URL, json: string): string {
  return `${url.origin} ${/"model"\s*:\s*"([^"]*)"/.exec(json)?.[1]}`;
}

export function isUsageEvent(event: unknown): boolean {
  const { usage, choices } = fieldsOf(event);
  return isSet(usage) && !isSet(choices);
}
