import { onAbort } from "./abort.js";
import { RUN_OPTIONS, runJobInBackground, type StartOptions } from "./call.js";
import * as checks from "./checks.js";
import { AgentboxError } from "./errors.js";
import type { Job } from "./generated/requests.js";
import { type Id, native, type Request } from "./native.js";
import { keepingAlive } from "./progress.js";
import type { Resource } from "./resource.js";
import type { Result } from "./result.js";
import type { Data } from "./types.js";

export type Jobs = Iterable<Data | Job> | AsyncIterable<Data | Job>;

export interface MapOptions extends Omit<StartOptions, "source" | "argv" | "keepInputOpen"> {
  /** How many run at once. By default, one for each core. */
  parallel?: number | undefined;
  /** Yield a job's AgentboxError in place of its result, and go on. */
  returnErrors?: boolean | undefined;
}

// For each job that may run at once. More are taken only while one slow job holds up the reader.
const USUAL_JOBS_AHEAD = 4;
const MOST_JOBS_AHEAD = 64;
const MOST_BYTES_AHEAD = 64 << 20;

interface Started {
  abort: AbortController;
  ended: Promise<void>;
  ending?: { result: Result; bytes: number } | { error: unknown };
}

function bytesOf(result: Result): number {
  const files = Object.values(result.files).reduce((total, file) => total + file.length, 0);
  return files + result.stdoutBytes.length + result.stderrBytes.length;
}

/** Starts jobs a bounded way ahead of the reader. A job that is slow to arrive holds up no earlier result. */
class JobWindow {
  readonly started: Started[] = [];
  isExhausted = false;
  readonly #jobs: AsyncIterator<Data | Job>;
  readonly #run: (job: Data | Job, signal: AbortSignal) => Promise<Result>;
  readonly #parallel: number;
  #isTaking = false;
  #running = 0;
  #bytes = 0;
  #onChange = () => {};

  constructor(jobs: Jobs, run: (job: Data | Job, signal: AbortSignal) => Promise<Result>, parallel: number) {
    this.#jobs = (async function* () {
      yield* jobs;
    })();
    this.#run = run;
    this.#parallel = parallel;
  }

  /** Resolves when a job has been taken or has ended. Jobs keep the process alive only while this waits. */
  change(): Promise<void> {
    if (!this.isExhausted && !this.#isTaking && this.#hasRoom()) void this.#takeJobs();
    const changed = new Promise<void>((resolve) => {
      this.#onChange = resolve;
    });
    return this.#running > 0 ? keepingAlive(changed) : changed;
  }

  /** Returns how the first job ended, if it has. */
  takeFirst(): Started["ending"] {
    const ending = this.started[0]?.ending;
    if (!ending) return undefined;
    this.started.shift();
    if ("bytes" in ending) this.#bytes -= ending.bytes;
    return ending;
  }

  readonly cancel = (): void => {
    this.isExhausted = true;
    for (const job of this.started) job.abort.abort();
    this.#onChange();
  };

  async close(): Promise<void> {
    this.cancel();
    await keepingAlive(Promise.all(this.started.map((job) => job.ended)));
    const closing = this.#jobs.return?.();
    // A source that is waiting for its next job would close only after that.
    this.#isTaking ? closing?.catch(() => {}) : await closing;
  }

  #hasRoom(): boolean {
    return (
      this.#running < this.#parallel * USUAL_JOBS_AHEAD &&
      this.started.length < this.#parallel * MOST_JOBS_AHEAD &&
      this.#bytes < MOST_BYTES_AHEAD
    );
  }

  async #takeJobs(): Promise<void> {
    this.#isTaking = true;
    try {
      while (!this.isExhausted && this.#hasRoom()) {
        const { done, value } = await this.#jobs.next();
        this.isExhausted ||= done === true;
        if (!this.isExhausted) this.#start((signal) => this.#run(value, signal));
      }
    } catch (error) {
      if (!this.isExhausted) this.#start(() => Promise.reject(error));
      this.isExhausted = true;
    }
    this.#isTaking = false;
    this.#onChange();
  }

  #start(run: (signal: AbortSignal) => Promise<Result>): void {
    const abort = new AbortController();
    const end = (ending: Started["ending"] & object) => {
      job.ending = ending;
      this.#running--;
      if ("bytes" in ending) this.#bytes += ending.bytes;
      this.#onChange();
    };
    const job: Started = {
      abort,
      ended: run(abort.signal).then(
        (result) => end({ result, bytes: bytesOf(result) }),
        (error) => end({ error }),
      ),
    };
    this.#running++;
    this.started.push(job);
    this.#onChange();
  }
}

export async function* mapJobs(
  sandbox: Resource<unknown>,
  jobs: Jobs,
  options: MapOptions,
): AsyncGenerator<Result | AgentboxError, void, undefined> {
  checks.options(options, ["parallel", "returnErrors", ...RUN_OPTIONS]);
  const [signal, { parallel, returnErrors, ...shared }] = checks.splitSignal(options);
  const yieldsErrors = checks.flag("returnErrors", returnErrors);
  const most = parallel === undefined ? 0 : checks.count("parallel", parallel, 1, 100_000);
  if (typeof jobs !== "object" || !jobs || !(Symbol.iterator in jobs || Symbol.asyncIterator in jobs)) {
    checks.refuse("jobs", "sources or jobs, in an array or another iterable", jobs);
  }
  const map = await sandbox.use((handle) => native.mapNew(handle, most));
  const start = (_sandbox: Id, request: Request) => native.mapRun(map, request);
  const run = async (job: Data | Job, ownSignal: AbortSignal) => {
    const own = checks.isRecord(job) ? job : { source: checks.data("a job", job) };
    const given = Object.entries(own).filter(([, value]) => value !== undefined);
    return runJobInBackground(sandbox, start, { ...shared, ...Object.fromEntries(given), signal: ownSignal });
  };
  const window = new JobWindow(jobs, run, native.mapParallel(map));
  const stopListening = onAbort(signal, window.cancel);
  try {
    while (true) {
      signal?.throwIfAborted();
      const ending = window.takeFirst();
      if (!ending && window.isExhausted && window.started.length === 0) return;
      if (!ending) await window.change();
      else if ("result" in ending) yield ending.result;
      else if (yieldsErrors && ending.error instanceof AgentboxError) yield ending.error;
      else throw ending.error;
    }
  } finally {
    stopListening();
    await window.close().finally(() => native.mapFree(map));
  }
}
