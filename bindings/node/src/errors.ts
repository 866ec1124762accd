import { getSystemErrorName } from "node:util";
import type { Result } from "./result.js";

/** The base of agentbox's errors. A program that fails in its cell is reported in its Result instead. */
export class AgentboxError extends Error {
  override name = "AgentboxError";
}

/** The request is wrong: a bad policy, job or path. */
export class PolicyError extends AgentboxError {
  override name = "PolicyError";
}

/** This machine cannot do what was asked. */
export class HostError extends AgentboxError {
  override name = "HostError";
}

/** From Result.check, when the program did not exit with 0. */
export class RunError extends AgentboxError {
  override name = "RunError";
  declare readonly result: Result;
}

/** A session's file could not be read, written, listed or removed. */
export class FileError extends AgentboxError {
  override name = "FileError";
  /** Such as "ENOENT". This and `errno` are as in node:fs. */
  readonly code: string;
  readonly errno: number;

  constructor(message: string, errorNumber: number) {
    super(message);
    this.errno = -errorNumber;
    this.code = errorNumber > 0 ? getSystemErrorName(this.errno) : "EIO";
  }
}

/** Only an AbortSignal cancels anything but a call, so callers get its reason in place of this. */
export class Cancelled extends AgentboxError {}

/** Where the library's messages name an option or a function. A policy's keys stay as they are. */
const NAMES_IN_SNAKE_CASE =
  /^(max_cells|spare_cells|audit_log|compile_timeout|agent_version|(read|write)_file|list_files)\b|(?<=start it with )keep_input_open$/;

/** `kind` is one of those in agentbox.h. */
export function makeError(kind: number, given: string, errorNumber: number): AgentboxError {
  const message = given.replace(NAMES_IN_SNAKE_CASE, (name) =>
    name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
  );
  if (kind === 3) return new FileError(message, errorNumber);
  return new ({ 1: PolicyError, 4: RunError, 5: Cancelled }[kind] ?? HostError)(message);
}

/** For an error that no promise can carry. To throw it would let a cell's code end the process. */
export function warnOf(what: string, error: unknown): void {
  const detail = error instanceof Error ? (error.stack ?? error.message) : String(error);
  process.emitWarning(what, { type: "AgentboxWarning", detail });
}
