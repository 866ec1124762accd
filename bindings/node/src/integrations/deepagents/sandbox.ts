import { randomUUID } from "node:crypto";
import type {
  DeleteResult,
  EditResult,
  ExecuteResponse,
  FileDownloadResponse,
  FileUploadResponse,
  GlobResult,
  GrepResult,
  LsResult,
  ReadRawResult,
  ReadResult,
  SandboxBackendProtocolV2,
  WriteResult,
} from "deepagents";
import {
  AgentboxError,
  HostError,
  type Policy,
  PolicyError,
  type Sandbox,
  type Session,
  type SessionOptions,
} from "../../index.js";
import { notesOn, REFUSED, withNotes } from "../notes.js";
import { SessionHolder } from "../session_holder.js";
import { FileTools } from "./file_tools.js";
import { signalOfRun } from "./signal.js";

function refusal(notes: string[]): ExecuteResponse {
  return { output: withNotes("", notes), exitCode: REFUSED, truncated: false };
}

/** One session, as the `backend` of a deep agent. */
export class AgentboxSandbox implements SandboxBackendProtocolV2, AsyncDisposable {
  readonly id = `agentbox-${randomUUID()}`;
  readonly supportsGrepIgnoreCase = true;
  readonly #holder: SessionHolder;
  readonly #files: FileTools;
  #sessionOfShell: Session | undefined;

  /** Takes a Sandbox or a policy, and the options of Sandbox.session. The session opens at its first use. */
  constructor(sandbox?: Sandbox | Policy, options: SessionOptions = {}) {
    this.#holder = new SessionHolder(sandbox, options);
    this.#files = new FileTools(this.id, this.#holder);
  }

  /** As the constructor, but it opens the session now. */
  static async create(sandbox?: Sandbox | Policy, options: SessionOptions = {}): Promise<AgentboxSandbox> {
    const backend = new AgentboxSandbox(sandbox, options);
    await backend.initialize();
    return backend;
  }

  initialize(): Promise<void> {
    return this.#holder.open();
  }

  get isRunning(): boolean {
    return this.#holder.isRunning;
  }

  /** For `changes`, `download` and the rest. It is another one after limits.session_idle. */
  get session(): Session {
    return this.#holder.session;
  }

  /** For the agent's system prompt: the working folder, limits, network and programs. */
  instructions(): string {
    return `${this.#holder.describe()}\nglob and grep search the working folder, unless you name a path other than /.`;
  }

  /** Runs in the session's shell, so a folder or a virtualenv lasts from one command to the next. */
  async execute(command: string): Promise<ExecuteResponse> {
    try {
      const previous = this.#sessionOfShell;
      const session = await this.#holder.current();
      const notices = this.#holder.takeNotices();
      this.#sessionOfShell = session;
      // The command was written for the old shell's folder, and could do harm in another.
      if (previous && previous !== session) {
        return refusal([...notices, "the command was not run, since the shell is new."]);
      }
      const result = await session.shell(`exec 2>&1; ${command}`, { signal: signalOfRun() });
      const output = withNotes(result.stdout + result.stderr, [...notices, ...notesOn(result)]);
      return { output, exitCode: result.exitStatus, truncated: result.truncated };
    } catch (error) {
      return refusal([this.#holder.explain(error)]);
    }
  }

  uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    return this.#files.uploadFiles(files);
  }

  downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    return this.#files.downloadFiles(paths);
  }

  ls(path: string): Promise<LsResult> {
    return this.#onPath(path, (at) => this.#files.ls(at));
  }

  read(path: string, offset?: number, limit?: number): Promise<ReadResult> {
    return this.#onPath(path, (at) => this.#files.read(at, offset, limit));
  }

  readRaw(path: string): Promise<ReadRawResult> {
    return this.#onPath(path, (at) => this.#files.readRaw(at));
  }

  grep(
    pattern: string,
    path?: string | null,
    glob?: string | null,
    maxCount?: number | null,
    options?: { ignoreCase?: boolean },
  ): Promise<GrepResult> {
    return this.#onPath(path ?? "/", (at) => this.#files.grep(pattern, at, glob, maxCount, options));
  }

  glob(pattern: string, path = "/"): Promise<GlobResult> {
    return this.#onPath(path, (at) => this.#files.glob(pattern, at));
  }

  write(path: string, content: string): Promise<WriteResult> {
    return this.#onPath(path, (at) => this.#files.write(at, content));
  }

  edit(path: string, before: string, after: string, replaceAll?: boolean): Promise<EditResult> {
    return this.#onPath(path, (at) => this.#files.edit(at, before, after, replaceAll));
  }

  async delete(path: string): Promise<DeleteResult> {
    if (path === "") return { error: "The path is empty" }; // It would stand for the working folder.
    return this.#onPath(path, (at) => this.#files.delete(at));
  }

  /** Destroys the cell. A Sandbox that was given stays open. */
  close(): Promise<void> {
    return this.#holder.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Gives a tool the cell's absolute path, and gives its failure to the model. */
  async #onPath<Output>(
    path: string,
    tool: (at: string) => Promise<Output>,
  ): Promise<Output | { error: string }> {
    try {
      await this.#holder.current();
      return await tool(this.#files.resolve(path));
    } catch (error) {
      if (error instanceof PolicyError) return { error: this.#holder.explain(error) };
      if (!(error instanceof AgentboxError) || error instanceof HostError) throw error;
      return { error: error.message };
    }
  }
}
