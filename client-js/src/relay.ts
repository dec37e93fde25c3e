/** Lets a call see a response's body on its way to the app. */

import type { Call } from "./call";
import { isUsageEvent } from "./chat-usage";
import { type Frame, type Framer, WholeBody } from "./framing";

/** Ends the call, and frees the connection, when the app lets go of a body without finishing it. */
const abandoned = new FinalizationRegistry<Relay>((relay) => void relay.cancel().catch(() => {}));

/** A response like the one given, whose body comes through `relay`. */
export function relayed(response: Response, relay: Relay): Response {
  // A whole reply is read ahead, so that it counts even if the app never reads it.
  const body = new ReadableStream(relay, { highWaterMark: relay.isStream ? 0 : Number.POSITIVE_INFINITY });
  abandoned.register(body, relay);

  const { headers, redirected, type, url } = response;
  return Object.defineProperties(new Response(body, response), {
    headers: { value: headers },
    redirected: { value: redirected },
    type: { value: type },
    url: { value: url },
  });
}

/** The source of the body that the app reads. Chunks, errors and cancellations pass through as they are. */
export class Relay {
  readonly isStream: boolean;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #call: Call;
  /** The meter asked for the stream's usage, so the app gets whole events, and not that one. */
  readonly #hidesUsageEvent: boolean;
  #framer: Framer | undefined;

  constructor(source: ReadableStream<Uint8Array>, framer: Framer, call: Call, options: { hidesUsageEvent: boolean }) {
    this.isStream = !(framer instanceof WholeBody);
    this.#reader = source.getReader();
    this.#framer = framer;
    this.#call = call;
    this.#hidesUsageEvent = options.hidesUsageEvent;
    this.#reader.closed.catch(() => call.end()); // aborted or broken, perhaps while the app is not reading
  }

  async pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    for (;;) {
      const { done, value: chunk } = await this.#reader.read();
      const frames = this.#observe(chunk);
      const forApp = this.#hidesUsageEvent && frames ? withoutUsageEvent(frames) : chunk;
      if (forApp) controller.enqueue(forApp);
      if (done) {
        this.#call.end();
        controller.close();
      }
      if (done || forApp) return;
    }
  }

  cancel(reason?: unknown): Promise<void> {
    this.#call.end();
    return this.#reader.cancel(reason);
  }

  /** Shows the call a chunk, or the end of the body. Returns the frames that it completes, if the body can be read. */
  #observe(chunk: Uint8Array | undefined): Frame[] | undefined {
    try {
      const bytes = chunk && Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength);
      const frames = bytes ? this.#framer?.push(bytes) : this.#framer?.end();
      for (const { data } of frames ?? []) {
        if (this.isStream) this.#call.seeEvent(data);
        else this.#call.seeReply(data);
      }
      return frames;
    } catch {
      this.#framer = undefined; // the call's end will say if its usage is missing
      return undefined;
    }
  }
}

function withoutUsageEvent(frames: Frame[]): Uint8Array | undefined {
  const shown = frames.filter(({ data }) => !isUsageEvent(data));
  const text = shown.map(({ received }) => received).join("");
  return text ? new TextEncoder().encode(text) : undefined;
}
