/** Sends the token usage of LLM calls to cachemeter, and never their text. */

export { Meter } from "./meter";
export type { FetchOptions, Logger, MeterOptions, RecordOptions, Tags } from "./options";
