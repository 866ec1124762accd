import { AsyncLocalStorage } from "node:async_hooks";
import {
  type Call,
  commandJob,
  type RunOptions,
  runJob,
  runSource,
  type StartOptions,
  shellJob,
  startCall,
} from "./call.js";
import { type Changes, toChanges } from "./changes.js";
import * as checks from "./checks.js";
import { PolicyError } from "./errors.js";
import type { Network } from "./generated/policy.js";
import type { SessionOptions } from "./generated/requests.js";
import type { FileInfo } from "./generated/values.js";
import { makeHandler } from "./handlers.js";
import { type Id, native, type Value } from "./native.js";
import { completed, finished } from "./operation.js";
import { type HandlerMaker, toRequest } from "./request.js";
import { Resource } from "./resource.js";
import { Result } from "./result.js";
import type { Abortable, Data, Layout, Path } from "./types.js";
import { take, toText } from "./value.js";

/** The options of a step. The others are given when its session is opened. */
export type StepOptions = Omit<RunOptions, "read" | "write" | "overlay">;
export type ShellOptions = Omit<StepOptions, "language">;

interface ReadOptions extends Abortable {
  /** A larger file fails with EFBIG. By default 1 GiB. */
  maxBytes?: number | undefined;
}

interface CopyOptions extends Abortable {
  /** As a job's `user`. */
  user?: string | undefined;
}

/** The call of a tool that this code is part of. `tools` stands for a session and its branches. */
const toolCall = new AsyncLocalStorage<{ tools: symbol; isRunning: boolean }>();

const checkpointValues = new WeakMap<Checkpoint, Value>();

/** A moment of one session. It holds room in the cell until it is released or collected. */
export class Checkpoint implements Disposable {
  release(): void {
    const value = checkpointValues.get(this);
    checkpointValues.delete(this);
    if (value) native.release(value);
  }

  [Symbol.dispose](): void {
    this.release();
  }
}

async function closeSession(handle: Id): Promise<Result> {
  try {
    return await Result.from(finished(native.sessionClose(handle)));
  } finally {
    native.sessionFree(handle);
  }
}

/** One cell, kept for the length of a task. Its operations begin in the order that they were asked for. */
export class Session implements AsyncDisposable {
  /** For a branch, the Python variables that could not be carried over. */
  readonly variablesLost: readonly string[];
  readonly #handle: Id;
  readonly #resource: Resource<Result>;
  readonly #tools: symbol;

  /** @internal */
  constructor(handle: Id, sandbox: unknown, tools: symbol) {
    this.variablesLost = JSON.parse(native.sessionVariablesLost(handle));
    this.#handle = handle;
    this.#resource = new Resource(handle, closeSession, "this session is closed; open another", sandbox);
    this.#tools = tools;
  }

  /** Also true if it has ended by itself, as after limits.session_idle. */
  get closed(): boolean {
    return this.#resource.isClosed || native.sessionIsClosed(this.#handle) !== 0;
  }

  /** Runs source code. Python runs in one interpreter that keeps its variables, a step at a time. */
  run(source: Data, options?: StepOptions): Promise<Result> {
    return runSource(this.#resource, native.sessionRun, source, options);
  }

  /** Runs an argument list, with no shell. */
  async exec(argv: readonly string[], options: StepOptions = {}): Promise<Result> {
    return runJob(this.#resource, native.sessionRun, commandJob(argv, options));
  }

  /** Runs a command in one bash that keeps its folder, variables and functions. */
  async shell(command: Data, options: ShellOptions = {}): Promise<Result> {
    return runJob(this.#resource, native.sessionShell, shellJob(command, options));
  }

  /** Starts the job's `source` or `argv` as a step, and returns at once. */
  start(job: Omit<StartOptions, "read" | "write" | "overlay">): Call {
    return startCall(this.#resource, native.sessionRun, job);
  }

  /** As `shell`, but it returns at once. */
  startShell(command: Data, options: ShellOptions = {}): Call {
    return startCall(this.#resource, native.sessionShell, shellJob(command, options));
  }

  /** Starts a command in the background, with its input open and no timeout unless one is given. */
  spawn(argv: readonly string[], options: StepOptions = {}): Call {
    return startCall(this.#resource, native.sessionSpawn, commandJob(argv, options));
  }

  /** The file functions take any path that the cell can see, and reject with a FileError. */
  readFile(path: string, options?: ReadOptions): Promise<Buffer>;
  readFile(
    path: string,
    options: BufferEncoding | (ReadOptions & { encoding: BufferEncoding }),
  ): Promise<string>;
  async readFile(
    path: string,
    options: BufferEncoding | (ReadOptions & { encoding?: BufferEncoding }) = {},
  ): Promise<Buffer | string> {
    const given = typeof options === "string" ? { encoding: options } : options;
    const { encoding, maxBytes = 1 << 30 } = checks.options(given, ["encoding", "maxBytes", "signal"]);
    const [name, most] = [checks.text("path", path), checks.count("maxBytes", maxBytes, 0)];
    const bytes = await this.#take<Buffer>(
      (handle) => native.sessionReadFile(handle, name, most),
      given,
      "bytes",
    );
    return encoding ? bytes.toString(encoding) : bytes;
  }

  /** Writes a file atomically, and makes its parent folders. */
  async writeFile(path: string, data: Data, options: Abortable = {}): Promise<void> {
    const [name, bytes] = [checks.text("path", path), checks.data("data", data)];
    await this.#take((handle) => native.sessionWriteFile(handle, name, bytes), onlySignal(options));
  }

  async listFiles(path = ".", options: Abortable = {}): Promise<FileInfo[]> {
    const name = checks.text("path", path);
    const layout = { list: { struct: "FileInfo" } };
    return this.#take((handle) => native.sessionListFiles(handle, name), onlySignal(options), layout);
  }

  async remove(path: string, options: Abortable & { recursive?: boolean | undefined } = {}): Promise<void> {
    const recursive = checks.flag("recursive", checks.options(options, ["recursive", "signal"]).recursive);
    const name = checks.text("path", path);
    await this.#take((handle) => native.sessionRemove(handle, name, recursive), options);
  }

  /** Copies a file of the host, or all that is in a folder, with modes, times and links. */
  async upload(from: Path, to: string, options: CopyOptions = {}): Promise<void> {
    const paths = [checks.path("from", from), checks.text("to", to), userOf(options)] as const;
    await this.#take((handle) => native.sessionUpload(handle, ...paths), options);
  }

  /** The reverse. Gives the names that it left out: git's settings, and links that may lead out of `to`. */
  async download(from: string, to: Path, options: CopyOptions = {}): Promise<string[]> {
    const paths = [checks.text("from", from), checks.path("to", to), userOf(options)] as const;
    return this.#take((handle) => native.sessionDownload(handle, ...paths), options);
  }

  /** Writes /workspace as a tar archive on the host. By default it refuses if text would be masked. */
  async save(archive: Path, options: Abortable & { allowMasked?: boolean | undefined } = {}): Promise<void> {
    const allowMasked = checks.flag(
      "allowMasked",
      checks.options(options, ["allowMasked", "signal"]).allowMasked,
    );
    const path = checks.path("archive", archive);
    await this.#take((handle) => native.sessionSave(handle, path, allowMasked), options);
  }

  /** Unpacks a tar archive of the host over /workspace, all or nothing. */
  async restore(archive: Path, options: Abortable = {}): Promise<void> {
    const path = checks.path("archive", archive);
    await this.#take((handle) => native.sessionRestore(handle, path), onlySignal(options));
  }

  /** Stores the cell's files as a new image, and gives its digest. It needs a writable root. */
  async snapshot(name: string, options: Abortable = {}): Promise<string> {
    const image = checks.text("name", name);
    return toText(
      await this.#take((handle) => native.sessionSnapshot(handle, image), onlySignal(options), "bytes"),
    );
  }

  /** How the overlay now differs from the host's folder. */
  async changes(options: Abortable = {}): Promise<Changes> {
    return toChanges(await this.#value(native.sessionChanges, onlySignal(options)));
  }

  /** Saves the cell's own files, the shell and the interpreter. It waits for a Python step to end. */
  async checkpoint(options: Abortable = {}): Promise<Checkpoint> {
    this.#refuseInTool("checkpoint");
    const checkpoint = new Checkpoint();
    checkpointValues.set(checkpoint, await this.#value(native.sessionCheckpoint, onlySignal(options)));
    return checkpoint;
  }

  /** Puts those back, and ends the processes that have begun since. It never touches a folder of `write`. */
  async rollback(checkpoint: Checkpoint, options: Abortable = {}): Promise<void> {
    this.#refuseInTool("rollback");
    if (!(checkpoint instanceof Checkpoint)) checks.refuse("rollback", "a Checkpoint", checkpoint);
    const value = checkpointValues.get(checkpoint);
    if (!value) throw new PolicyError("rollback: this checkpoint has been released");
    await this.#take((handle) => native.sessionRollback(handle, value), onlySignal(options));
  }

  /** A new session with the same options, files, shell state and Python variables, and no processes. */
  async branch(options: Abortable = {}): Promise<Session> {
    this.#refuseInTool("branch");
    const [signal] = checks.splitSignal(onlySignal(options));
    const branch = await this.#resource.use((handle) =>
      completed(native.sessionBranch(handle), native.finishSession, signal),
    );
    return new Session(branch, this.#resource.parent, this.#tools);
  }

  /** Forwards a port of the host's loopback, by default a free one, to the cell's `port`. Gives the former. */
  async forward(port: number, hostPort = 0): Promise<number> {
    const ports = [
      checks.count("port", port, 1, 65535),
      checks.count("hostPort", hostPort, 0, 65535),
    ] as const;
    return this.#take((handle) => native.sessionForward(handle, ...ports), {});
  }

  /** Narrows the network for good: requests must now also match `allow`. An empty array turns it off. */
  async tighten(allow: NonNullable<Network["allow"]>): Promise<void> {
    const rules = checks.json("allow", allow);
    await this.#take((handle) => native.sessionTighten(handle, rules), {});
  }

  /** Destroys the cell. Gives its usage, and the violations of processes that outlived their steps. */
  close(): Promise<Result> {
    return this.#resource.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  #value(start: (handle: Id) => Id, options: Abortable): Promise<Value> {
    const [signal] = checks.splitSignal(options);
    return this.#resource.use((handle) => finished(start(handle), signal));
  }

  async #take<Output>(
    start: (handle: Id) => Id,
    options: Abortable,
    layout: Layout = "plain",
  ): Promise<Output> {
    return take(await this.#value(start, options), layout);
  }

  #refuseInTool(action: string): void {
    const call = toolCall.getStore();
    if (call?.isRunning && call.tools === this.#tools) {
      throw new PolicyError(
        `${action}: it waits for the Python step that called this tool; call it between steps`,
      );
    }
  }
}

function onlySignal(options: Abortable): Abortable {
  return checks.options(options, ["signal"]);
}

function userOf(options: CopyOptions): string {
  return checks.text("user", checks.options(options, ["user", "signal"]).user ?? "");
}

function markingToolCalls(tools: symbol): HandlerMaker {
  return (key, callback) => {
    const handler = makeHandler(key, callback);
    if (key !== "tools") return handler;
    return async (question) => {
      const call = { tools, isRunning: true };
      try {
        return await toolCall.run(call, handler, question);
      } finally {
        call.isRunning = false;
      }
    };
  };
}

/** @internal */
export async function openSession(
  sandbox: Resource<unknown>,
  options: SessionOptions & Abortable,
): Promise<Session> {
  const [signal, others] = checks.splitSignal(options);
  const tools = Symbol("tools");
  const request = toRequest("SessionOptions", others, markingToolCalls(tools));
  const session = await sandbox.use((handle) =>
    completed(native.sessionOpen(handle, request), native.finishSession, signal),
  );
  return new Session(session, sandbox, tools);
}
