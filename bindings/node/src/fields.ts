// What Result and Changes share: fields to read, and methods that work on the library's own copy of them.

import { PolicyError } from "./errors.js";

/** A base class that gives a class the types of fields that it defines by itself. */
export function withFields<Fields extends object>(): new () => Fields {
  return class {} as new () => Fields;
}

/** State that copies leave out. Unlike a private field, it can be reached through a Proxy, such as Vue's. */
export class HiddenState<State> {
  readonly #key = Symbol("state");

  attach(owner: object, state: State): void {
    // In a function, which no Proxy wraps in another.
    Object.defineProperty(owner, this.#key, { value: () => state });
  }

  of(owner: object): State {
    const getState = (owner as Record<symbol, (() => State) | undefined>)[this.#key];
    if (getState) return getState();
    throw new PolicyError(`this copy of a ${owner.constructor.name} has only its fields; use the original`);
  }
}

/** Freezes the lists and maps, since no method would see an edit, such as to leave a file out. */
export function freezeFields<Fields extends object>(fields: Fields): Fields {
  for (const field of Object.values(fields)) if (!Buffer.isBuffer(field)) Object.freeze(field);
  return fields;
}

/** A plain copy with base64 for bytes, which JSON.stringify would write as lists of numbers. */
export function withBase64(given: unknown): unknown {
  if (Buffer.isBuffer(given)) return given.toString("base64");
  if (typeof given !== "object" || given === null) return given;
  if (Array.isArray(given)) return given.map(withBase64);
  return Object.fromEntries(Object.entries(given).map(([name, inner]) => [name, withBase64(inner)]));
}
