/** Reading values whose shape is not known. */

export type Fields = Record<string, unknown>;

export function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value if it is an object, and else an empty one. */
export function fieldsOf(value: unknown): Fields {
  return isObject(value) ? value : {};
}

/** Whether a value says anything. Empty lists and objects do not. */
export function isSet(value: unknown): boolean {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

/** The value at keys joined by dots. The empty path leads to the value itself. */
export function valueAt(value: unknown, path: string): unknown {
  return path ? path.split(".").reduce((inner, key) => (isObject(inner) ? inner[key] : undefined), value) : value;
}

/** The first value that is set, of those at several paths. */
export function firstAt(value: unknown, paths: readonly string[]): unknown {
  return paths.map((path) => valueAt(value, path)).find(isSet);
}

/** The value of a JSON text, or undefined if it is not one. */
export function parsed(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
