/** The `fetch` that an SDK is given. The app sees the provider's answers and errors, and never one of ours. */

import { endpointAt, fieldsInHeaders, hasPrompt } from "./apis";
import { Call } from "./call";
import { asksForStream, joinAsBytes, mayBeRefusal, serverOf, withUsageAsked } from "./chat-usage";
import type { Fields } from "./formats/json";
import { AmazonEventStream, type Framer, ServerSentEvents, WholeBody } from "./framing";
import { givenTags } from "./record";
import type { Recorder } from "./recorder";
import { Relay, relayed } from "./relay";

type Fetch = typeof fetch;
type Input = Parameters<Fetch>[0];

/** What each metered `fetch` wraps, so that wrapping one again does not count its calls twice. */
const unmetered = new WeakMap<Fetch, Fetch>();

export function meteredFetch(given: Fetch, recorder: Recorder, currentTags: () => Fields): Fetch {
  const send = unmetered.get(given) ?? given;
  const refusingServers = new Set<string>();

  async function metered(input: Input, init?: RequestInit): Promise<Response> {
    const url = postedUrl(input, init);
    const endpoint = url && endpointAt(url);
    if (!endpoint) return send(input, init);

    const { api, model } = endpoint;
    const requestTags = { timestamp: Date.now() / 1000, ...givenTags({ model }), ...currentTags() };
    const startedMs = performance.now();
    const body = await bodyText(input, init);
    if (!hasPrompt(api, body)) return send(input, init);

    const { response, askedForUsage } =
      api === "openai-chat"
        ? await sendChat(input, init, body, url)
        : { response: await send(input, init), askedForUsage: false };
    if (!response.ok) return response; // a refused call is not billed
    if (typeof response.body?.getReader !== "function" || response.body.locked) {
      recorder.log.drop("the response has no web stream to read; wrap a standard fetch");
      return response;
    }

    const tags = { ...givenTags(fieldsInHeaders(api, response.headers)), ...requestTags };
    const call = new Call({ api, tags, body, startedMs }, recorder);
    const framer = askedForUsage ? new ServerSentEvents() : framerFor(response, body);
    return relayed(response, new Relay(response.body, framer, call, { hidesUsageEvent: askedForUsage }));
  }

  /** Asks for a stream's usage on the app's behalf. If that may be why it is refused, the app's own request is sent. */
  async function sendChat(input: Input, init: RequestInit | undefined, body: string, url: URL) {
    const asking =
      refusingServers.size > 0 && refusingServers.has(serverOf(url, body)) ? undefined : withUsageAsked(body);
    if (asking) {
      const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : {}));
      headers.delete("content-length");
      // An app's own fetch may count on the text that its SDK gives it.
      const changed = send === globalThis.fetch ? joinAsBytes(asking) : asking.join("");
      const response = await send(input, { ...init, headers: Object.fromEntries(headers), body: changed });
      if (!mayBeRefusal(response.status)) return { response, askedForUsage: true };
      await response.arrayBuffer().catch(() => {}); // frees its connection
    }
    const response = await send(input, init);
    if (asking && response.ok) refusingServers.add(serverOf(url, body));
    return { response, askedForUsage: false };
  }

  unmetered.set(metered, send);
  return metered;
}

function postedUrl(input: Input, init: RequestInit | undefined): URL | undefined {
  const { method, url } = input instanceof Request ? input : { method: "GET", url: String(input) };
  return (init?.method ?? method).toUpperCase() === "POST" && URL.canParse(url) ? new URL(url) : undefined;
}

/** A request's body. It is empty if reading it would take it away from the request. */
async function bodyText(input: Input, init: RequestInit | undefined): Promise<string> {
  const body = init?.body;
  if (typeof body === "string") return body;
  if (body instanceof Uint8Array) return new TextDecoder().decode(body);
  return input instanceof Request && !body ? input.clone().text() : "";
}

/** The SDKs read a stream whatever its content type, so the request decides where the type does not. */
function framerFor(response: Response, requestBody: string): Framer {
  const type = response.headers.get("content-type") ?? "";
  if (type.includes("amazon.eventstream")) return new AmazonEventStream();
  const isStream = type.includes("event-stream") || (!type.includes("json") && asksForStream(requestBody));
  return isStream ? new ServerSentEvents() : new WholeBody();
}
