// Turns values of the C API into objects, by the layouts of the schema.

import { constants } from "node:buffer";
import { setImmediate } from "node:timers/promises";
import { READERS } from "./generated/readers.js";
import { native, type Value } from "./native.js";
import type { Layout } from "./types.js";

const MILLISECONDS_IN_A_TURN = 3;
const BYTES_IN_A_STEP = 1 << 20;
const NO_BYTES = Buffer.alloc(0);

type Holder = Record<string, unknown>;

/** Converts parsed JSON in place, in small steps, so that a large value need not hold up the event loop. */
class ValueReader {
  /** A step may add more. */
  readonly steps: (() => void)[] = [];
  readonly #value: Value | undefined;

  constructor(value?: Value) {
    this.#value = value;
  }

  convert(given: unknown, layout: Layout, path: string): unknown {
    if (given === null || layout === "plain") return given;
    if (layout === "date") return new Date((given as number) * 1000);
    if (layout === "bytes") return this.#bytes(given as number, path);
    if (typeof layout === "string") return given;
    const prefix = path && `${path}/`;
    const holder = given as Holder;
    if ("struct" in layout) return READERS[layout.struct as keyof typeof READERS](holder, this, prefix);
    // The code chose a map's names, and "__proto__" or "toString" is a name like any other.
    if ("map" in layout) Object.setPrototypeOf(holder, null);
    const inner = "map" in layout ? layout.map : layout.list;
    for (const key of inner === "plain" ? [] : Object.keys(holder)) {
      this.steps.push(() => {
        holder[key] = this.convert(holder[key], inner, prefix + key);
      });
    }
    return holder;
  }

  #bytes(size: number, path: string): Buffer {
    if (size === 0) return NO_BYTES;
    // Not from Node's pool, where it would share an ArrayBuffer with other data.
    const buffer = Buffer.alloc(size);
    for (let offset = 0; offset < size; offset += BYTES_IN_A_STEP) {
      const part = size > BYTES_IN_A_STEP ? buffer.subarray(offset, offset + BYTES_IN_A_STEP) : buffer;
      this.steps.push(() => native.copyBytes(this.#value as Value, path, offset, part));
    }
    return buffer;
  }
}

/** For small JSON. Any fields of bytes are in `value`. */
export function fromJson<Struct>(parsed: unknown, struct: keyof typeof READERS, value?: Value): Struct {
  const reader = new ValueReader(value);
  const output = reader.convert(parsed, { struct }, "");
  for (const step of reader.steps) step();
  return output as Struct;
}

export async function read<Output>(value: Value, layout: Layout): Promise<Output> {
  let turnBegan = performance.now();
  const reader = new ValueReader(value);
  const output = reader.convert(JSON.parse(native.json(value)), layout, "");
  for (const step of reader.steps) {
    if (performance.now() - turnBegan > MILLISECONDS_IN_A_TURN) {
      await setImmediate();
      turnBegan = performance.now();
    }
    step();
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
  return bytes.length === 0 ? "" : bytes.toString("utf8", 0, constants.MAX_STRING_LENGTH);
}
