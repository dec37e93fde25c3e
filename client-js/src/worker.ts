/** The thread that fingerprints large requests. It answers each job in order. */

import { parentPort } from "node:worker_threads";
import { encode } from "./record";

parentPort?.on("message", (job) => parentPort?.postMessage(encode(job)));
