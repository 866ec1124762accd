import type { ScanReport, SecretRequest, Violation } from "./generated/values.js";

/** Bytes, or text that stands for its UTF-8. */
export type Data = string | Uint8Array;
/** A path of the host. */
export type Path = string | URL;
/** Text such as "500ms" or "2 min", or a number of SECONDS, as in a policy. */
export type Time = string | number;
/** Text such as "256MiB", or a number of bytes. */
export type Size = string | number;
export type Entries<Value> = Readonly<Record<string, Value | undefined>> | ReadonlyMap<string, Value>;

export interface Abortable {
  /** Aborting cancels the work. The promise then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** If a job's callback returns a promise, its next output or violation waits for that. */
export type OutputCallback = (text: string) => unknown;
export type ViolationCallback = (violation: Violation) => unknown;
export type SecretCallback = (request: SecretRequest) => string | Promise<string>;
export type ReviewCallback = (code: FlaggedCode) => boolean | Promise<boolean>;

/**
 * A function that a session's Python can call. It gets the positional arguments, and then one object with the
 * keyword arguments if there are any. They are untrusted JSON. It returns JSON, or a promise of that.
 */
// biome-ignore lint/suspicious/noExplicitAny: each tool declares its own parameters
export type Tool = (...parameters: any[]) => unknown;

export interface FlaggedCode {
  readonly source: string;
  readonly argv: string[];
  readonly language: string;
  readonly agent: string;
  readonly agentVersion: string;
  readonly tenant: string;
  readonly task: string;
  readonly tool: string;
  readonly scan: ScanReport;
}

/** How a field crosses the C API. */
export type Layout =
  "plain" | "bytes" | "path" | "date" | "callback" | { list: Layout } | { map: Layout } | { struct: string };

export interface Field {
  /** In the C API. */
  key: string;
  /** In JavaScript. */
  name: string;
  layout: Layout;
}

/** Gives a struct's fields their names and types. `prefix` is the start of their paths. */
export type StructReader = (
  given: Record<string, unknown>,
  reader: { convert(given: unknown, layout: Layout, path: string): unknown },
  prefix: string,
) => object;
