const PATIENCE = 30_000; // milliseconds

/** Relative to the page, which may sit behind a path prefix, and free of any password typed into its address. */
export const address = (path) => new URL(path, location.origin + location.pathname);

/** Throws an error whose message can be shown. */
export async function get(path, query = {}) {
  const url = address(`v1/${path}`);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) }).catch(() => null);
  if (!reply) throw new Error("cachemeter cannot be reached");
  const body = await reply.json().catch(() => null);
  if (reply.ok && body) return body;
  throw new Error(body?.detail ?? `the answer was HTTP ${reply.status}, and not from cachemeter`);
}
