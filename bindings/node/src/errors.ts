import { getSystemErrorName } from "node:util";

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

/** `kind` is one of those in agentbox.h. */
export function makeError(kind: number, message: string, errorNumber: number): AgentboxError {
  if (kind === 3) return new FileError(message, errorNumber);
  return new ({ 1: PolicyError, 4: RunError, 5: Cancelled }[kind] ?? HostError)(message);
}
