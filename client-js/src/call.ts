/** One answered request, until it is recorded or dropped. It keeps the counts of the reply, and never its text. */

import { type StreamRules, streamRulesFor } from "./apis";
import { type Fields, parsed } from "./formats/json";
import { fold, hasCounts, sendable } from "./formats/sendable";
import { recordOf } from "./record";
import type { Recorder } from "./recorder";

export interface SentRequest {
  api: string;
  tags: Fields;
  /** As JSON, or empty if it could not be read. */
  body: string;
  /** When it was sent, by `performance.now()`. */
  startedMs: number;
}

export class Call {
  readonly #request: SentRequest;
  readonly #recorder: Recorder;
  #rules: StreamRules | undefined;
  #reply: Fields | undefined;
  #ttftMs: number | undefined;
  #ended = false;

  constructor(request: SentRequest, recorder: Recorder) {
    this.#request = request;
    this.#recorder = recorder;
    recorder.opened(this);
  }

  /** Takes in a whole reply. Gemini can give a stream in this form too, as a list of its events. */
  seeReply(json: string): void {
    this.#reply = [parsed(json)].flat().map(sendable).findLast(hasCounts);
  }

  /** Takes in an event of the stream. */
  seeEvent(json: string): void {
    const { api, startedMs } = this.#request;
    this.#rules ??= streamRulesFor(api, json);
    if (this.#ttftMs === undefined && this.#rules?.token?.test(json)) {
      this.#ttftMs = Math.round((performance.now() - startedMs) * 10) / 10;
    }
    if (this.#rules?.counts?.test(json)) this.#reply = fold(this.#rules.format, this.#reply, parsed(json));
    if (this.#reply && this.#rules?.closing?.test(json)) this.end(); // an app may well stop reading here
  }

  /** Nothing more will be seen: the body is finished, broken or abandoned. */
  end(): void {
    if (this.#ended) return;
    this.#ended = true;
    const { tags, body } = this.#request;
    if (this.#reply) this.#recorder.add(recordOf(this.#reply, { ttft_ms: this.#ttftMs, ...tags }), body);
    else this.#recorder.log.drop("the reply ended, or was left unread, before its usage arrived");
    this.#request.body = ""; // the app may keep the response for long
    this.#recorder.ended(this);
  }
}
