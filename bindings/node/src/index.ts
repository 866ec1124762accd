/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

import { native } from "./native.js";

export { Call, type RunOptions, type StartOptions } from "./call.js";
export type { Output } from "./call_reader.js";
export { Changes } from "./changes.js";
export { AgentboxError, FileError, HostError, PolicyError, RunError } from "./errors.js";
export type * from "./generated/policy.js";
export type * from "./generated/requests.js";
export type * from "./generated/values.js";
export type { Jobs, MapOptions } from "./map.js";
export { Result } from "./result.js";
export { loadPolicy, Sandbox } from "./sandbox.js";
export { Checkpoint, Session, type ShellOptions, type StepOptions } from "./session.js";
export type {
  Abortable,
  Data,
  Entries,
  FlaggedCode,
  OutputCallback,
  Path,
  ReviewCallback,
  SecretCallback,
  Size,
  Time,
  Tool,
  ViolationCallback,
} from "./types.js";

export const version: string = native.version();
