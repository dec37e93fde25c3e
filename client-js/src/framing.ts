/** Cuts a response body into its messages, wherever the network has cut it into chunks. */

import { StringDecoder } from "node:string_decoder";

export interface Frame {
  /** Its message, which is usually JSON. */
  data: string;
  /** The frame as it was received, if it is an event in text. */
  received?: string;
}

export interface Framer {
  /** The frames that this chunk completes. The chunk itself is not kept, as the app is free to overwrite it. */
  push(chunk: Buffer): Frame[];
  /** What is left when the body ends. */
  end(): Frame[];
}

/** A body that is one message. */
export class WholeBody implements Framer {
  readonly #decoder = new StringDecoder();
  #text = "";

  push(chunk: Buffer): Frame[] {
    this.#text += this.#decoder.write(chunk);
    return [];
  }

  end(): Frame[] {
    const data = this.#text;
    this.#text = "";
    return [{ data }];
  }
}

/** https://html.spec.whatwg.org/multipage/server-sent-events.html#parsing-an-event-stream */
export class ServerSentEvents implements Framer {
  readonly #decoder = new StringDecoder();
  #unfinished = "";

  push(chunk: Buffer): Frame[] {
    const text = this.#decoder.write(chunk);
    this.#unfinished += text;
    if (!text.includes("\n")) return []; // so that a line of megabytes is not searched again for each chunk

    const frames = [];
    let start = 0;
    for (const blankLine of this.#unfinished.matchAll(/\n\r?\n/g)) {
      const end = blankLine.index + blankLine[0].length;
      frames.push(eventFrame(this.#unfinished.slice(start, end)));
      start = end;
    }
    this.#unfinished = this.#unfinished.slice(start);
    return frames;
  }

  end(): Frame[] {
    return [eventFrame(this.#unfinished + this.#decoder.end())];
  }
}

function eventFrame(received: string): Frame {
  const dataLines = received.split("\n").filter((line) => line.startsWith("data:"));
  return { data: dataLines.map((line) => line.slice("data:".length)).join("\n"), received };
}

const PRELUDE_BYTES = 12; // a frame's length, its headers' length and a checksum
const CHECKSUM_BYTES = 4;
const EVENT_TYPE_HEADER = Buffer.from("\x0b:event-type\x07"); // the name's length, the name, and the code of a string

/** Bedrock's binary framing: https://smithy.io/2.0/aws/amazon-eventstream.html */
export class AmazonEventStream implements Framer {
  #unfinished: Buffer = Buffer.alloc(0);

  push(chunk: Buffer): Frame[] {
    const frames = [];
    this.#unfinished = Buffer.concat([this.#unfinished, chunk]);
    while (this.#unfinished.length >= PRELUDE_BYTES) {
      const length = this.#unfinished.readUInt32BE(0);
      if (length < PRELUDE_BYTES) throw new RangeError("This is not an event stream");
      if (length > this.#unfinished.length) break;
      frames.push({ data: amazonMessage(this.#unfinished.subarray(0, length)) });
      this.#unfinished = this.#unfinished.subarray(length);
    }
    return frames;
  }

  end(): Frame[] {
    return [];
  }
}

/** Converse's events become `{type: payload}`, as in the AWS SDKs. InvokeModel's `chunk` holds the model's own event. */
function amazonMessage(frame: Buffer): string {
  const payloadStart = PRELUDE_BYTES + frame.readUInt32BE(4);
  const header = frame.subarray(0, payloadStart).indexOf(EVENT_TYPE_HEADER);
  if (header < 0) return "";
  const value = frame.subarray(header + EVENT_TYPE_HEADER.length);
  const type = value.toString("utf8", 2, 2 + value.readUInt16BE(0));
  const payload = frame.toString("utf8", payloadStart, frame.length - CHECKSUM_BYTES);
  return type === "chunk" ? Buffer.from(JSON.parse(payload).bytes, "base64").toString() : `{"${type}":${payload}}`;
}
