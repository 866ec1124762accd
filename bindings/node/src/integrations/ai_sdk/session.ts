import type { Experimental_SandboxSession as SandboxSession } from "ai";
import {
  FileError,
  type Policy,
  PolicyError,
  type Sandbox,
  type Session,
  type SessionOptions,
} from "../../index.js";
import { absolute, bashJob, isMissing, runUtility, statusOf } from "../commands.js";
import { notesOn, REFUSED, withNotes } from "../notes.js";
import { SessionHolder } from "../session_holder.js";
import { cut, decode, encode, linesOf, readAll } from "./content.js";
import { inputOf, toProcess } from "./process.js";

type ProcessOptions = Parameters<SandboxSession["spawn"]>[0];
type RunResult = Awaited<ReturnType<SandboxSession["run"]>>;

const ENTRY_TYPES = { file: "file", folder: "directory", link: "symlink", other: "other" } as const;

/** Cuts both streams to `most`. The notes take the place of the end of standard error, so the model sees them. */
function limited(output: Required<RunResult>, notes: string[], most: number | undefined): RunResult {
  const { exitCode, stdout, stderr, stdoutLength, stderrLength } = output;
  const whole = withNotes(stderr, notes);
  if (most === undefined) return { exitCode, stdout, stderr: whole };
  const room = most - withNotes("", notes).length - Math.sign(notes.length);
  return {
    exitCode,
    stdout: cut(stdout, most),
    stderr: whole.length <= most ? whole : cut(withNotes(cut(stderr, room), notes), most),
    stdoutLength,
    stderrLength: stderrLength + whole.length - stderr.length,
  };
}

/** One session, for the AI SDK's `experimental_sandbox`. Its methods work apart from it, as the SDK's type says. */
export class AgentboxSandboxSession implements SandboxSession, AsyncDisposable {
  /** For the agent's instructions: the working folder, limits, network and programs. */
  readonly description: string;
  readonly #holder: SessionHolder;

  private constructor(holder: SessionHolder) {
    this.#holder = holder;
    this.description = holder.describe();
  }

  /** Opens a session, given a Sandbox or a policy. `options` are those of Sandbox.session. */
  static async create(
    sandbox?: Sandbox | Policy,
    options: SessionOptions = {},
  ): Promise<AgentboxSandboxSession> {
    const holder = new SessionHolder(sandbox, options);
    await holder.open();
    return new AgentboxSandboxSession(holder);
  }

  /** For `changes`, `download` and the rest. It is another one after limits.session_idle. */
  get session(): Session {
    return this.#holder.session;
  }

  readonly run: SandboxSession["run"] = async (options) => {
    const most = options.maxOutputLength;
    if (most !== undefined && !(Number.isSafeInteger(most) && most > 0)) {
      throw new PolicyError(`maxOutputLength: ${most} is not a positive integer`);
    }
    const output = { exitCode: REFUSED, stdout: "", stderr: "", stdoutLength: 0, stderrLength: 0 };
    const counters = most !== undefined && {
      onStdout: (text: string) => (output.stdoutLength += text.length),
      onStderr: (text: string) => (output.stderrLength += text.length),
    };
    let notes: string[];
    try {
      const session = await this.#holder.current();
      const job = { ...bashJob(options.command), ...this.#stepOptions(options), ...counters };
      const { argv, source = "", ...rest } = job;
      const result = await (argv ? session.exec(argv, rest) : session.run(source, rest));
      Object.assign(output, { exitCode: result.exitStatus, stdout: result.stdout, stderr: result.stderr });
      notes = notesOn(result);
    } catch (error) {
      notes = [this.#holder.explain(error)];
    }
    return limited(output, [...this.#holder.takeNotices(), ...notes], most);
  };

  readonly spawn = (async (options: ProcessOptions) => {
    const session = await this.#holder.current();
    options.abortSignal?.throwIfAborted();
    const call = session.spawn(["bash", "-c", "--", options.command], this.#stepOptions(options));
    const process = toProcess(call, this.#holder.takeNotices(), options.abortSignal);
    if (options.stdin) return { ...process, stdin: inputOf(call) };
    await call.closeInput();
    return process;
  }) as SandboxSession["spawn"];

  readonly readFile: SandboxSession["readFile"] = async (options) => {
    const bytes = await this.#read(options.path, options.abortSignal);
    return (
      bytes &&
      new ReadableStream<Uint8Array>({
        start(controller) {
          if (bytes.length > 0) controller.enqueue(bytes);
          controller.close();
        },
      })
    );
  };

  readonly readBinaryFile: SandboxSession["readBinaryFile"] = ({ path, abortSignal }) =>
    this.#read(path, abortSignal);

  readonly readTextFile: SandboxSession["readTextFile"] = async (options) => {
    const bytes = await this.#read(options.path, options.abortSignal);
    return bytes && linesOf(decode(bytes, options.encoding), options.startLine, options.endLine);
  };

  readonly writeFile: SandboxSession["writeFile"] = async ({ path, content, abortSignal }) =>
    this.writeBinaryFile({ path, content: await readAll(content, abortSignal), abortSignal });

  readonly writeBinaryFile: SandboxSession["writeBinaryFile"] = async ({ path, content, abortSignal }) => {
    const session = await this.#holder.current();
    await session.writeFile(this.#resolve(path), content, { signal: abortSignal });
  };

  readonly writeTextFile: SandboxSession["writeTextFile"] = async ({
    path,
    content,
    encoding,
    abortSignal,
  }) => this.writeBinaryFile({ path, content: encode(content, encoding), abortSignal });

  readonly stat: SandboxSession["stat"] = async ({ path, abortSignal }) =>
    statusOf(await this.#holder.current(), this.#resolve(path), { signal: abortSignal });

  readonly listDirectory: SandboxSession["listDirectory"] = async ({ path, abortSignal }) => {
    const session = await this.#holder.current();
    try {
      const entries = await session.listFiles(this.#resolve(path), { signal: abortSignal });
      return entries.map(({ name, type }) => ({ name, type: ENTRY_TYPES[type] }));
    } catch (error) {
      if (error instanceof FileError && error.code === "ENOENT") return null;
      throw error;
    }
  };

  readonly deleteFile: SandboxSession["deleteFile"] = async ({ path, abortSignal }) => {
    const session = await this.#holder.current();
    try {
      // Session.remove would also delete an empty folder.
      await runUtility(session, ["unlink", this.#resolve(path)], { signal: abortSignal });
      return true;
    } catch (error) {
      if (isMissing(error)) return false;
      throw error;
    }
  };

  /** Destroys the cell. A Sandbox that was given stays open. */
  close(): Promise<void> {
    return this.#holder.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #resolve(path: string): string {
    return absolute(this.#holder.folder, path);
  }

  #stepOptions({ workingDirectory, env, abortSignal }: ProcessOptions) {
    return { cwd: workingDirectory ? this.#resolve(workingDirectory) : undefined, env, signal: abortSignal };
  }

  async #read(path: string, signal: AbortSignal | undefined): Promise<Buffer | null> {
    const session = await this.#holder.current();
    try {
      return await session.readFile(this.#resolve(path), { signal });
    } catch (error) {
      if (isMissing(error)) return null;
      throw error;
    }
  }
}
