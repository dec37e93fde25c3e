/** Cuts a response body into its JSON messages, wherever the network has cut it into chunks. */

const NEWLINE = 0x0a;

export interface Frame {
  /** The frame as it was received. */
  bytes: Buffer;
  /** Its message, or undefined if it holds no JSON, as with a comment or `[DONE]`. */
  message: unknown;
}

export interface Framer {
  /** The frames that this chunk completes. */
  push(chunk: Buffer): Frame[];
  /** What is left when the body ends. */
  end(): Frame[];
}

/** A body that is one JSON document. */
export class WholeBody implements Framer {
  readonly #chunks: Buffer[] = [];

  push(chunk: Buffer): Frame[] {
    this.#chunks.push(chunk);
    return [];
  }

  end(): Frame[] {
    const bytes = Buffer.concat(this.#chunks.splice(0));
    return [{ bytes, message: parse(bytes.toString()) }];
  }
}

/** https://html.spec.whatwg.org/multipage/server-sent-events.html#parsing-an-event-stream */
export class ServerSentEvents implements Framer {
  /** The bytes of the unfinished event. */
  readonly #pieces: Buffer[] = [];
  #lineIsBlank = true;

  push(chunk: Buffer): Frame[] {
    const frames = [];
    for (let start = 0; start < chunk.length; ) {
      const newline = chunk.indexOf(NEWLINE, start);
      const piece = chunk.subarray(start, newline < 0 ? chunk.length : newline + 1);
      start += piece.length;
      this.#pieces.push(piece);
      this.#lineIsBlank &&= piece.length <= 2 && piece.toString().trim() === "";
      if (newline < 0) break;
      if (this.#lineIsBlank) frames.push(...this.end());
      this.#lineIsBlank = true;
    }
    return frames;
  }

  end(): Frame[] {
    const bytes = Buffer.concat(this.#pieces.splice(0));
    const lines = bytes.toString().split("\n");
    const data = lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length));
    return bytes.length > 0 ? [{ bytes, message: parse(data.join("\n")) }] : [];
  }
}

/** Bedrock's binary framing: https://smithy.io/2.0/aws/amazon-eventstream.html */
export class AmazonEventStream implements Framer {
  static readonly PRELUDE_BYTES = 12; // the frame's length, its headers' length and a checksum
  static readonly CHECKSUM_BYTES = 4;
  static readonly EVENT_TYPE = Buffer.from("\x0b:event-type\x07"); // the name's length, the name, and "a string follows"

  #unread: Buffer = Buffer.alloc(0);

  push(chunk: Buffer): Frame[] {
    const frames = [];
    this.#unread = Buffer.concat([this.#unread, chunk]);
    while (this.#unread.length >= AmazonEventStream.PRELUDE_BYTES) {
      const length = this.#unread.readUInt32BE(0);
      if (length < AmazonEventStream.PRELUDE_BYTES) throw new RangeError("This is not an event stream");
      if (length > this.#unread.length) break;
      const bytes = this.#unread.subarray(0, length);
      this.#unread = this.#unread.subarray(length);
      frames.push({ bytes, message: AmazonEventStream.#message(bytes) });
    }
    return frames;
  }

  end(): Frame[] {
    return [];
  }

  /** Converse's events become `{type: payload}`, as in the AWS SDKs. InvokeModel's `chunk` holds the model's own event. */
  static #message(frame: Buffer): unknown {
    const { PRELUDE_BYTES, CHECKSUM_BYTES, EVENT_TYPE } = AmazonEventStream;
    const payloadStart = PRELUDE_BYTES + frame.readUInt32BE(4);
    const header = frame.subarray(0, payloadStart).indexOf(EVENT_TYPE);
    if (header < 0) return undefined;
    const value = frame.subarray(header + EVENT_TYPE.length);
    const type = value.toString("utf8", 2, 2 + value.readUInt16BE(0));
    const payload = parse(frame.toString("utf8", payloadStart, frame.length - CHECKSUM_BYTES));
    if (type !== "chunk") return { [type]: payload };
    return parse(Buffer.from((payload as { bytes: string }).bytes, "base64").toString());
  }
}

function parse(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
