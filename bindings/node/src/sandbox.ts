import { isUint8Array } from "node:util/types";
import {
  type Call,
  commandJob,
  type RunOptions,
  runJob,
  runSource,
  type StartOptions,
  startCall,
} from "./call.js";
import * as checks from "./checks.js";
import type { AgentboxError } from "./errors.js";
import type { Manifest, Policy } from "./generated/policy.js";
import type { GradeOptions, SandboxOptions, SessionOptions } from "./generated/requests.js";
import type { Grade } from "./generated/values.js";
import { makeHandler } from "./handlers.js";
import { type Jobs, type MapOptions, mapJobs } from "./map.js";
import { type Id, native } from "./native.js";
import { completed, done, finished } from "./operation.js";
import { toRequest } from "./request.js";
import { Resource } from "./resource.js";
import type { Result } from "./result.js";
import { openSession, type Session } from "./session.js";
import type { Abortable, Data, Path } from "./types.js";
import { take } from "./value.js";

const warned = new Set<string>();

function warnOnce(warning: string): void {
  if (!warned.has(warning)) process.emitWarning(warning, "HostWarning");
  warned.add(warning);
}

async function closeSandbox(handle: Id): Promise<void> {
  try {
    await done(native.close(handle));
  } finally {
    native.sandboxFree(handle);
  }
}

/** Reads a policy in TOML. A relative path in it starts at its folder. */
export async function loadPolicy(file: Path): Promise<Policy> {
  return take(await finished(native.policyLoad(checks.path("file", file))), "plain");
}

/** Runs calls under one policy, each in a new cell. */
export class Sandbox implements AsyncDisposable {
  readonly #policy: string;
  readonly #resource: Resource<void>;
  readonly #opened: Promise<Id>;

  /**
   * `policy` has the keys of TOML, and a mistake in it is thrown here. The helpers start in the background. If this
   * host cannot run them, `ready` and every call reject with the reason.
   */
  constructor(policy: Policy = {}, options: SandboxOptions = {}) {
    if (!checks.isRecord(policy))
      checks.refuse("policy", "an object, such as loadPolicy gives for a file", policy);
    const checked = native.policyFromJson(checks.json("policy", policy));
    this.#policy = native.json(checked);
    native.release(checked);
    if (!checks.isRecord(options)) checks.refuse("options", "an object", options);
    const request = toRequest(
      "Options",
      { ...options, onWarning: options.onWarning ?? warnOnce },
      makeHandler,
    );
    this.#opened = completed(native.open(this.#policy, request), native.finishSandbox);
    this.#resource = new Resource(this.#opened, closeSandbox, "this Sandbox is closed; make a new one");
  }

  /** A copy of the policy in force, with every key. Sizes are in bytes, and times in seconds. */
  get policy(): Policy {
    return JSON.parse(this.#policy);
  }

  /** Resolves once a first cell has been built. Calls wait for that by themselves. */
  async ready(): Promise<this> {
    await this.#resource.use(() => {});
    return this;
  }

  /** Runs source code, by default Python. */
  run(source: Data, options?: RunOptions): Promise<Result> {
    return runSource(this.#resource, native.run, source, options);
  }

  /** Runs an argument list, with no shell. */
  async exec(argv: readonly string[], options: RunOptions = {}): Promise<Result> {
    return runJob(this.#resource, native.run, commandJob(argv, options));
  }

  /** Starts the job's `source` or `argv`, and returns at once. */
  start(job: StartOptions): Call {
    return startCall(this.#resource, native.run, job);
  }

  /**
   * Runs jobs in parallel, and yields their results in order. The options apply to each job that lacks them.
   * Leaving the loop cancels the rest.
   */
  map(jobs: Jobs, options?: MapOptions & { returnErrors?: false }): AsyncGenerator<Result, void, undefined>;
  map(jobs: Jobs, options: MapOptions): AsyncGenerator<Result | AgentboxError, void, undefined>;
  map(jobs: Jobs, options: MapOptions = {}): AsyncGenerator<Result | AgentboxError, void, undefined> {
    return mapJobs(this.#resource, jobs, options);
  }

  /**
   * Grades source code against tests, which are source, inputs and outputs, or a data set's row. Rejects with a
   * PolicyError for tests that cannot grade. Nothing that an answer does is an error.
   */
  async grade(answer: Data, tests: Data | object, options: GradeOptions & Abortable = {}): Promise<Grade> {
    const [signal, others] = checks.splitSignal(options);
    const request = toRequest("GradeOptions", others);
    const isText = typeof tests === "string" || isUint8Array(tests);
    request.push("answer", checks.data("answer", answer));
    request.push("tests", isText ? tests : checks.json("tests", tests));
    const grade = await this.#resource.use((handle) => finished(native.grade(handle, request), signal));
    return take(grade, { struct: "Grade" });
  }

  /** Opens a session. It counts toward `maxCells` until it is closed. */
  async session(options: SessionOptions & Abortable = {}): Promise<Session> {
    return openSession(this.#resource, options);
  }

  /** Registers a tool for a job's `tool`, replacing any of its name. Gives what the policy withholds from it. */
  async registerTool(manifest: Manifest): Promise<string[]> {
    const json = checks.json("manifest", manifest);
    return take(await this.#resource.use((handle) => finished(native.registerTool(handle, json))), "plain");
  }

  /** Cancels the calls and sessions under way, and ends the helper processes. */
  async close(): Promise<void> {
    // One that could not be opened has nothing to close.
    await this.#resource.close().catch((error: unknown) =>
      this.#opened.then(
        () => Promise.reject(error),
        () => {},
      ),
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
