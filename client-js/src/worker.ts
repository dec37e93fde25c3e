/** The thread that fingerprints large requests. It answers each job in order, with undefined if it cannot be done. */

import { parentPort } from "node:worker_threads";
import { describeRequest } from "./formats/fingerprint";

export interface Job {
  json: string;
  salt: string;
}

parentPort?.on("message", (job: Job) => {
  try {
    parentPort?.postMessage(describeRequest(job.json, job.salt));
  } catch {
    parentPort?.postMessage(undefined);
  }
});
