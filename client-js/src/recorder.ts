/** Holds a meter's calls from their reply to their delivery, and sees to them when the process ends. */

import { addExitHooks, type ExitHooks, removeExitHooks } from "./exit";
import type { Fields } from "./formats/json";
import type { Log } from "./log";
import type { Outbox } from "./outbox";
import { encode } from "./record";

/** A call whose reply is still being read. */
interface OpenCall {
  end(): void;
}

export class Recorder implements ExitHooks {
  readonly log: Log;
  readonly #outbox: Outbox;
  readonly #exitTimeoutMs: number;
  readonly #openCalls = new Set<OpenCall>();
  /** Records that wait for their fingerprint. */
  readonly #unfinished = new Set<Promise<void>>();

  constructor(outbox: Outbox, log: Log, exitTimeoutMs: number) {
    this.#outbox = outbox;
    this.log = log;
    this.#exitTimeoutMs = exitTimeoutMs;
    outbox.onEmpty = () => this.#updateExitHooks();
  }

  opened(call: OpenCall): void {
    this.#openCalls.add(call);
    this.#updateExitHooks();
  }

  ended(call: OpenCall): void {
    this.#openCalls.delete(call);
    this.#updateExitHooks();
  }

  /** Queues a record, with what its request showed. */
  add(record: Fields, evidence: Fields | Promise<Fields>): void {
    if (evidence instanceof Promise) {
      const unfinished = evidence.then((fields) => {
        this.#unfinished.delete(unfinished);
        this.add(record, fields);
      });
      this.#unfinished.add(unfinished);
    } else {
      this.#outbox.put(encode(record, evidence));
    }
    this.#updateExitHooks();
  }

  async flush(timeoutMs: number): Promise<boolean> {
    let timer: NodeJS.Timeout | undefined;
    const deadline = new Promise<false>((resolve) => {
      timer = setTimeout(resolve, timeoutMs, false);
    });
    const allQueued = await Promise.race([Promise.all(this.#unfinished).then(() => true), deadline]);
    const allSent = await this.#outbox.flush(deadline);
    clearTimeout(timer);
    return allQueued && allSent;
  }

  async close(timeoutMs: number): Promise<void> {
    if (!(await this.flush(timeoutMs))) this.#outbox.discard("the service had not taken them when the meter closed");
  }

  beforeExit(): void {
    for (const call of this.#openCalls) call.end();
    void this.close(this.#exitTimeoutMs);
  }

  exit(): void {
    const lost = this.#unfinished.size + this.#outbox.length;
    if (lost > 0) this.log.drop("the process ended first; `await meter.flush()` before process.exit()", lost);
  }

  /** An idle meter leaves nothing on the process, so that it can be garbage collected. */
  #updateExitHooks(): void {
    if (this.#openCalls.size + this.#unfinished.size + this.#outbox.length > 0) addExitHooks(this);
    else removeExitHooks(this);
  }
}
