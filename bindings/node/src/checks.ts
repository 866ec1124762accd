// Checks of arguments, for callers that TypeScript has not checked.

import { fileURLToPath } from "node:url";
import { isUint8Array } from "node:util/types";
import { PolicyError } from "./errors.js";
import type { Abortable, Data } from "./types.js";

/** Names the kind of a value. Its contents stay out of errors, since they may be a secret. */
function kindOf(given: unknown): string {
  if (given instanceof Promise) return "a Promise; await it first";
  if (Array.isArray(given)) return given.length > 0 ? "an array" : "an empty array";
  if (typeof given === "object" && given) return `an instance of ${given.constructor?.name ?? "Object"}`;
  return given == null || typeof given === "number" ? String(given) : `a ${typeof given}`;
}

export function refuse(place: string, expected: string, given: unknown): never {
  throw new PolicyError(`${place}: expected ${expected}, not ${kindOf(given)}`);
}

export function text(place: string, given: unknown): string {
  return typeof given === "string" ? given : refuse(place, "a string", given);
}

export function data(place: string, given: unknown): Data {
  return typeof given === "string" || isUint8Array(given)
    ? given
    : refuse(place, "a string or a Uint8Array", given);
}

export function path(place: string, given: unknown): string {
  return given instanceof URL ? fileURLToPath(given) : text(place, given);
}

export function flag(place: string, given: unknown): boolean {
  return given === undefined || typeof given === "boolean"
    ? given === true
    : refuse(place, "true or false", given);
}

export function count(place: string, given: unknown, least: number, most = Number.MAX_SAFE_INTEGER): number {
  if (typeof given === "number" && Number.isInteger(given) && given >= least && given <= most) return given;
  return refuse(
    place,
    `a whole number from ${least}${most < Number.MAX_SAFE_INTEGER ? ` to ${most}` : ""}`,
    given,
  );
}

/** Not an array, a Map, a promise or the like, whose contents are not its properties. */
export function isRecord(given: unknown): given is Record<string, unknown> {
  return Object.prototype.toString.call(given) === "[object Object]";
}

export function unknownOption(name: string, known: readonly string[]): never {
  const plain = (each: string) => each.replaceAll("_", "").toLowerCase();
  const meant = known.find((each) => plain(each) === plain(name));
  const advice = meant ? `did you mean "${meant}"?` : `the options are ${known.join(", ")}`;
  throw new PolicyError(`unknown option ${JSON.stringify(name)}; ${advice}`);
}

/** Refuses options other than `known`, since a misspelt one would otherwise do nothing. */
export function options<Options extends object>(
  given: Options,
  known: readonly (keyof Options & string)[],
): Options {
  if (!isRecord(given)) refuse("options", "an object", given);
  for (const name of Object.keys(given)) {
    if (!(known as readonly string[]).includes(name)) unknownOption(name, known);
  }
  return given;
}

/** Returns the signal, and the other options. Throws if it has been aborted. */
export function splitSignal<Options extends Abortable>(
  given: Options,
): [AbortSignal | undefined, Omit<Options, "signal">] {
  if (!isRecord(given)) refuse("options", "an object", given);
  const { signal, ...others } = given;
  if (signal != null && typeof signal.throwIfAborted !== "function")
    refuse("signal", "an AbortSignal", signal);
  signal?.throwIfAborted();
  return [signal ?? undefined, others];
}

/** Refuses what JSON.stringify would drop or turn into null. In a policy, null lifts a limit. */
export function json(place: string, given: unknown): string {
  return JSON.stringify(given ?? null, function (this: Record<string, unknown>, key, value: unknown) {
    const original = this[key];
    if (original instanceof URL && original.protocol === "file:") return fileURLToPath(original);
    const isPlain =
      value == null ||
      ["string", "boolean"].includes(typeof value) ||
      Number.isFinite(value) ||
      Array.isArray(value) ||
      isRecord(value);
    if (isPlain) return value;
    const expected = value === Infinity ? 'a finite number, or "none" for no limit' : "what JSON can hold";
    return refuse(key ? `${place}: ${key}` : place, expected, value);
  });
}
