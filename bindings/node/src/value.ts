// Turns values of the C API into objects, by the layouts of the schema.

import { constants } from "node:buffer";
import { setImmediate } from "node:timers/promises";
import { STRUCTS } from "./generated/layouts.js";
import { native, type Value } from "./native.js";
import type { Field, Layout } from "./types.js";

// The event loop gets a turn after each few milliseconds of copying.
const BYTES_IN_A_TURN = 4 << 20;
const COST_OF_A_BUFFER = 2048;

type Unfilled = [path: string, buffer: Buffer][];

/** Each field of bytes is given as its size. It gets a buffer of that size, which is added to `unfilled`. */
function convert(given: unknown, layout: Layout, path: string, unfilled: Unfilled): unknown {
  if (given === null || layout === "plain") return given;
  if (layout === "date") return new Date((given as number) * 1000);
  if (layout === "bytes") {
    // Not from Node's pool, where it would share an ArrayBuffer with other data.
    const buffer = Buffer.alloc(given as number);
    if (buffer.length > 0) unfilled.push([path, buffer]);
    return buffer;
  }
  if (typeof layout === "string") return given;
  const prefix = path && `${path}/`;
  if ("list" in layout) {
    return (given as unknown[]).map((item, index) => convert(item, layout.list, prefix + index, unfilled));
  }
  const fields = given as Record<string, unknown>;
  if ("map" in layout) {
    // The code chose these names, and "__proto__" or "toString" is a name like any other.
    const entries: Record<string, unknown> = Object.create(null);
    for (const name of Object.keys(fields))
      entries[name] = convert(fields[name], layout.map, prefix + name, unfilled);
    return entries;
  }
  const struct: Record<string, unknown> = {};
  for (const field of STRUCTS[layout.struct as keyof typeof STRUCTS] as Field[]) {
    struct[field.name] = convert(fields[field.key], field.layout, prefix + field.key, unfilled);
  }
  return struct;
}

/** For JSON that has no fields of bytes. */
export function fromJson<Struct>(parsed: unknown, struct: keyof typeof STRUCTS): Struct {
  return convert(parsed, { struct }, "", []) as Struct;
}

export async function read<Output>(value: Value, layout: Layout): Promise<Output> {
  const unfilled: Unfilled = [];
  const output = convert(JSON.parse(native.json(value)), layout, "", unfilled);
  let cost = 0;
  for (const [path, buffer] of unfilled) {
    for (let offset = 0; offset < buffer.length; offset += BYTES_IN_A_TURN) {
      const part = buffer.subarray(offset, offset + BYTES_IN_A_TURN);
      native.copyBytes(value, path, offset, part);
      cost += part.length + COST_OF_A_BUFFER;
      if (cost >= BYTES_IN_A_TURN) cost = await setImmediate(0);
    }
  }
  return output as Output;
}

/** Reads a value that has no other use. */
export async function take<Output>(value: Value, layout: Layout): Promise<Output> {
  try {
    return await read<Output>(value, layout);
  } finally {
    native.release(value);
  }
}

/** As much as a string can hold, with U+FFFD for what is not UTF-8. */
export function toText(bytes: Buffer): string {
  return bytes.toString("utf8", 0, constants.MAX_STRING_LENGTH);
}
