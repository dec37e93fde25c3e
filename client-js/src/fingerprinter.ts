/** Fingerprints requests: small ones at once, and large ones on another thread, so that the app's is not held up. */

import { Worker } from "node:worker_threads";
import { describeRequest } from "./formats/fingerprint";
import type { Fields } from "./formats/json";
import { errorName, type Log } from "./log";
import type { Job } from "./worker";

/** `worker.ts` as one script. The build puts it here, so that a bundler has no second file to find. */
declare const WORKER_SCRIPT: string;

const LARGE_BODY = 64 * 2 ** 10; // characters; a smaller one takes under a millisecond
const MAX_BACKLOG = 64 * 2 ** 20; // characters that may wait for the thread

export class Fingerprinter {
  readonly #salt: string;
  readonly #log: Log;

  constructor(salt: string, log: Log) {
    this.#salt = salt;
    this.#log = log;
  }

  /** The fields that a request adds to its record. One that cannot be read adds none, and its counts are still sent. */
  describe(request: object | string): Fields | Promise<Fields> {
    if (typeof request !== "string" || request.length < LARGE_BODY || !thread.hasRoomFor(request)) {
      return this.#describeHere(request);
    }
    return thread.describe({ json: request, salt: this.#salt }).catch(() => this.#describeHere(request));
  }

  #describeHere(request: object | string): Fields {
    try {
      return describeRequest(typeof request === "string" ? request : JSON.stringify(request), this.#salt);
    } catch (error) {
      this.#log.warn(`cachemeter could not fingerprint a request (${errorName(error)}); its counts are still sent`);
      return {};
    }
  }
}

/** One thread for all meters, started by the first large request. It does not keep the process alive. */
class FingerprintThread {
  #worker: Worker | undefined;
  #broken = false;
  #backlog = 0;
  /** Who waits for each of the thread's next answers. */
  readonly #waiting: ((answer?: Fields) => void)[] = [];

  hasRoomFor(json: string): boolean {
    return !this.#broken && this.#backlog + json.length <= MAX_BACKLOG;
  }

  async describe(job: Job): Promise<Fields> {
    const worker = this.#worker ?? this.#start();
    worker.postMessage(job);
    this.#backlog += job.json.length;
    const answer = await new Promise<Fields | undefined>((resolve) => this.#waiting.push(resolve));
    this.#backlog -= job.json.length;
    if (!answer) throw new Error("The thread gave no fingerprint");
    return answer;
  }

  #start(): Worker {
    this.#broken = true; // and it stays so where threads are forbidden
    // The app's own options, such as --import of its instrumentation, are not for this thread.
    this.#worker = new Worker(WORKER_SCRIPT, { eval: true, execArgv: [], env: {} });
    this.#broken = false;
    this.#worker
      .on("message", (answer) => this.#waiting.shift()?.(answer))
      .on("error", () => {}) // "exit" follows
      .on("exit", () => {
        this.#broken = true;
        for (const resolve of this.#waiting.splice(0)) resolve();
      })
      .unref();
    return this.#worker;
  }
}

const thread = new FingerprintThread();
