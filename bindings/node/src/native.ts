// Loads the addon. Its functions are those of agentbox.h, with numbers for handles.

import { fileURLToPath } from "node:url";
import { HostError } from "./errors.js";
import type { Data } from "./types.js";

export type Id = number;

declare const nativeValue: unique symbol;
/** An agentbox_value, which lasts until it is released or collected. */
export type Value = { readonly [nativeValue]: true };

/** Gets the question as text, and returns the reply. */
export type Handler = (question: string) => unknown;

/** Its JSON, if any, and then a path and a value for each setting. */
export type Request = [json: string | undefined, ...settings: (Data | Handler)[]];

export const Event = { nothing: 0, done: 1, stdout: 2 } as const;

/** Its kind, or that with the bytes of output or the JSON of a violation. */
export type NativeEvent = number | [kind: number, value: Buffer | string];

interface Addon {
  setUp(
    onProgress: (operation: Id) => void,
    /** `reply` is 0 if none is wanted. */
    onQuestion: (handler: Handler, text: string, reply: Id) => void,
    makeError: (kind: number, message: string, errorNumber: number) => Error,
  ): void;
  keepAlive(isNeeded: boolean): void;
  /** Calls those callbacks now, with what would otherwise wait for a turn of the loop. */
  deliverNews(): void;
  reply(reply: Id, text: string, hasFailed: boolean): void;
  version(): string;

  json(value: Value): string;
  copyBytes(value: Value, path: string, offset: number, target: Uint8Array): void;
  release(value: Value): void;

  next(operation: Id): NativeEvent;
  cancel(operation: Id): void;
  finish(operation: Id): Value;
  finishSandbox(operation: Id): Id;
  finishSession(operation: Id): Id;
  write(call: Id, data: Uint8Array): number;
  closeInput(call: Id): void;
  signal(call: Id, signal: number): void;
  resize(call: Id, rows: number, columns: number): void;

  policyFromJson(json: string): Value;
  policyLoad(file: string): Id;
  open(policy: string, options: Request): Id;
  run(sandbox: Id, job: Request): Id;
  grade(sandbox: Id, request: Request): Id;
  registerTool(sandbox: Id, manifest: string): Id;
  close(sandbox: Id): Id;
  sandboxFree(sandbox: Id): void;
  mapNew(sandbox: Id, parallel: number): Id;
  mapParallel(map: Id): number;
  mapRun(map: Id, job: Request): Id;
  mapFree(map: Id): void;

  stdoutIfOkAndSmall(result: Value, mostBytes: number): string | undefined;
  resultCheck(result: Value): void;
  resultForModel(result: Value, maxChars: number): Value;
  resultSaveFiles(result: Value, folder: string, overwrite: boolean): Id;
  changesDiff(changes: Value, options: Request): Id;
  changesApply(changes: Value, options: Request): Id;

  sessionOpen(sandbox: Id, options: Request): Id;
  sessionBranch(session: Id): Id;
  sessionRun(session: Id, job: Request): Id;
  sessionShell(session: Id, job: Request): Id;
  sessionSpawn(session: Id, job: Request): Id;
  sessionReadFile(session: Id, path: string, maxBytes: number): Id;
  sessionWriteFile(session: Id, path: string, data: Data): Id;
  sessionListFiles(session: Id, path: string): Id;
  sessionRemove(session: Id, path: string, recursive: boolean): Id;
  sessionUpload(session: Id, from: string, to: string, user?: string): Id;
  sessionDownload(session: Id, from: string, to: string, user?: string): Id;
  sessionSave(session: Id, archive: string, allowMasked: boolean): Id;
  sessionRestore(session: Id, archive: string): Id;
  sessionSnapshot(session: Id, name: string): Id;
  sessionChanges(session: Id): Id;
  sessionCheckpoint(session: Id): Id;
  sessionRollback(session: Id, checkpoint: Value): Id;
  sessionForward(session: Id, port: number, hostPort: number): Id;
  sessionTighten(session: Id, allow: string): Id;
  sessionVariablesLost(session: Id): string;
  sessionIsClosed(session: Id): number;
  sessionClose(session: Id): Id;
  sessionFree(session: Id): void;
}

function load(): Addon {
  const addon = { exports: {} };
  try {
    // Not through require's cache: a test runner may load this package twice, and each needs its own state.
    process.dlopen(addon, fileURLToPath(new URL("../native/agentbox.node", import.meta.url)));
  } catch (cause) {
    throw new HostError(
      `cannot load agentbox: ${(cause as Error).message}\n` +
        "  Keep libagentbox out of bundles, and pack it on a Linux of this architecture that is no newer than this one.",
      { cause },
    );
  }
  return addon.exports as Addon;
}

export const native = load();
