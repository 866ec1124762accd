import { constants } from "node:os";
import { CallReader, type Output } from "./call_reader.js";
import * as checks from "./checks.js";
import { PolicyError } from "./errors.js";
import { STRUCTS } from "./generated/layouts.js";
import type { Job } from "./generated/requests.js";
import { type Id, native, type Request } from "./native.js";
import { finished } from "./operation.js";
import { keepingAlive, progressOf } from "./progress.js";
import { toRequest } from "./request.js";
import type { Resource } from "./resource.js";
import { Result } from "./result.js";
import type { Abortable, Data } from "./types.js";

/** The options of run, exec and shell. */
export type RunOptions = Omit<Job, "source" | "argv" | "keepInputOpen"> & Abortable;
/** Source code or an argument list, and what goes with it. */
export type StartOptions = Job & Abortable;

/** One of the addon's functions that start a job. */
export type Starter = (handle: Id, job: Request) => Id;

// The library would otherwise keep the output and the result of a call that nobody can read any more.
const forgotten = new FinalizationRegistry<CallReader>((reader) => {
  reader.readToEnd().catch(() => {});
});

/** A running program. Its limits hold whether or not anyone waits for it. */
export class Call implements AsyncIterable<Output>, AsyncDisposable {
  readonly #reader: CallReader;
  /** Each change to the input waits for the one before. */
  #input: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(reader: CallReader) {
    this.#reader = reader;
    forgotten.register(this, reader);
  }

  /** Waits for the end. Output that no loop is reading meanwhile is dropped, and the result has its start. */
  wait(): Promise<Result> {
    this.#reader.isWatched = true;
    return keepingAlive(this.#reader.readToEnd());
  }

  /** Yields both streams as they arrive, uncut. Leaving the loop does not end the program, and a later one goes on. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Output, void, undefined> {
    const reader = this.#reader;
    reader.isWatched = true;
    reader.iterators++;
    try {
      while (true) {
        const output = reader.takeUnread();
        if (output) yield output;
        else if (reader.hasEnded) return void (await reader.readToEnd());
        else await keepingAlive(reader.readEvent());
      }
    } finally {
      reader.iterators--;
      reader.makeRoom();
    }
  }

  /** Kills the program and all that it started. The outcome is "cancelled", unless it had already ended. */
  cancel(): void {
    this.#reader.cancel();
  }

  /** Writes to standard input, and resolves once there has been room for it all. After the end, it is dropped. */
  async write(data: Data): Promise<void> {
    let rest = Buffer.from(checks.data("data", data));
    await this.#changeInput(async (operation) => {
      while (this.#isRunning()) {
        rest = rest.subarray(native.write(operation, rest));
        if (rest.length === 0) return;
        await keepingAlive(progressOf(operation));
      }
    });
  }

  /** Ends standard input, after the writes so far. */
  async closeInput(): Promise<void> {
    await this.#changeInput((operation) => this.#isRunning() && native.closeInput(operation));
  }

  async signal(signal: NodeJS.Signals | number = "SIGTERM"): Promise<void> {
    const number = typeof signal === "string" ? (constants.signals[signal] ?? signal) : signal;
    checks.count("signal", number, 1, 64);
    const operation = await this.#reader.operation;
    if (this.#isRunning()) native.signal(operation, number);
  }

  /** For a job with a terminal. */
  async resize(rows: number, columns: number): Promise<void> {
    const size = [checks.count("rows", rows, 1, 65535), checks.count("columns", columns, 1, 65535)] as const;
    const operation = await this.#reader.operation;
    if (this.#isRunning()) native.resize(operation, ...size);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.cancel();
    await this.wait().catch(() => {}); // The caller has had any error that it asked for.
  }

  #isRunning(): boolean {
    return !this.#reader.isFinished;
  }

  #changeInput(change: (operation: Id) => unknown): Promise<unknown> {
    const changed = this.#input.then(async () => change(await this.#reader.operation));
    this.#input = changed.catch(() => {});
    return changed;
  }
}

function startReader(
  owner: Resource<unknown>,
  start: Starter,
  options: StartOptions,
  streams: boolean,
): CallReader {
  const [signal, job] = checks.splitSignal(options);
  const ignore = () => {};
  const request = toRequest(
    "Job",
    streams ? { ...job, onStdout: job.onStdout ?? ignore, onStderr: job.onStderr ?? ignore } : job,
  );
  const { onStdout, onStderr, onViolation } = job;
  const operation = owner.use((handle) => start(handle, request));
  return new CallReader(operation, { onStdout, onStderr, onViolation }, signal, owner);
}

/** Starts a job whose output can be iterated. */
export function startCall(owner: Resource<unknown>, start: Starter, job: StartOptions): Call {
  const reader = startReader(owner, start, job, true);
  if (job.onStdout || job.onStderr || job.onViolation) {
    keepingAlive(reader.readToEnd()).catch(() => {}); // The reader reports an error that nobody waits for.
  } else {
    void reader.readEvent(); // To hear at once if the job is refused.
  }
  return new Call(reader);
}

/** Runs a job to its end, and lets the process exit meanwhile. */
export function runJobInBackground(
  owner: Resource<unknown>,
  start: Starter,
  options: StartOptions,
): Promise<Result> {
  if (options.keepInputOpen)
    throw new PolicyError("keepInputOpen: nothing could write that input; use start");
  const reader = startReader(owner, start, options, false);
  reader.isWatched = true;
  return reader.readToEnd();
}

/** Runs a job of run, exec or shell to its end. */
export async function runJob(
  owner: Resource<unknown>,
  start: Starter,
  options: StartOptions,
): Promise<Result> {
  if (options.onStdout || options.onStderr || options.onViolation) {
    return keepingAlive(runJobInBackground(owner, start, options));
  }
  const [signal, job] = checks.splitSignal(options);
  const request = toRequest("Job", job);
  return Result.from(
    owner.use((handle) => finished(start(handle, request), signal)),
    signal,
  );
}

export const RUN_OPTIONS = [...STRUCTS.Job.map((field) => field.name), "signal"].filter(
  (name) => !["source", "argv", "keepInputOpen"].includes(name),
) as (keyof RunOptions)[];

const SHELL_OPTIONS = RUN_OPTIONS.filter((name) => name !== "language");

function sourceJob(source: Data, options: RunOptions): StartOptions {
  return { ...checks.options(options, RUN_OPTIONS), source: checks.data("source", source) };
}

export function shellJob(command: Data, options: RunOptions): StartOptions {
  return { ...checks.options(options, SHELL_OPTIONS), source: checks.data("command", command) };
}

export async function runSource(
  owner: Resource<unknown>,
  start: Starter,
  source: Data,
  options: RunOptions | undefined,
): Promise<Result> {
  if (options !== undefined) return runJob(owner, start, sourceJob(source, options));
  // To check and convert an empty set of options would add a twentieth to a short call's time.
  const request: Request = [undefined, "source", checks.data("source", source)];
  return await Result.from(owner.use((handle) => finished(start(handle, request))));
}

export function commandJob(argv: readonly string[], options: RunOptions): StartOptions {
  if (!Array.isArray(argv) || argv.length === 0) checks.refuse("argv", 'an array such as ["ls", "-l"]', argv);
  return { ...checks.options(options, RUN_OPTIONS), argv };
}
