import { posix } from "node:path";
import type { Editor, ToolOutputImage } from "@openai/agents-core";
import {
  type ExecCommandArgs,
  type ExposedPortEndpoint,
  type ListDirectoryArgs,
  Manifest,
  type MaterializeEntryArgs,
  normalizeExposedPort,
  type ReadFileArgs,
  recordExposedPortEndpoint,
  type SandboxArchiveLimits,
  SandboxConfigurationError,
  type SandboxDirectoryEntry,
  type SandboxExecResult,
  SandboxInvalidManifestPathError,
  type SandboxSession,
  type SandboxSessionState,
  SandboxUnsupportedFeatureError,
  SandboxWorkspaceReadNotFoundError,
  type ViewImageArgs,
  validateSandboxArchiveLimits,
  type WorkspaceArchiveData,
  type WorkspaceArchiveOptions,
  WorkspacePathPolicy,
  type WriteStdinArgs,
} from "@openai/agents-core/sandbox";
import {
  elapsedSeconds,
  formatExecResponse,
  imageOutputFromBytes,
  MAX_VIEW_IMAGE_BYTES,
  mergeManifestDelta,
  toUint8Array,
} from "@openai/agents-core/sandbox/internal";
import type { Session } from "../../index.js";
import { bashJob, isMissing, runUtility, statusOf } from "../commands.js";
import { REFUSED, withNotes } from "../notes.js";
import { hostPlaces, isWithin, overlayPlace } from "../places.js";
import type { SessionHolder } from "../session_holder.js";
import { packWorkspace, unpackWorkspace } from "./archive.js";
import { Command } from "./command.js";
import { createEditor } from "./editor.js";
import { checkManifest, materialize, refuseUser } from "./manifest.js";

const MOST_COMMANDS = 64;

/** It holds no policy, so a resumed session gets its client's. */
export interface AgentboxSandboxSessionState extends SandboxSessionState {
  sessionId: string;
}

function refusal(note: string, started: number): SandboxExecResult {
  const output = withNotes("", [note]);
  return { output, stdout: "", stderr: output, exitCode: REFUSED, wallTimeSeconds: elapsedSeconds(started) };
}

function rethrowFor(path: string): (error: unknown) => never {
  return (error) => {
    throw isMissing(error) ? new SandboxWorkspaceReadNotFoundError(`Not found: ${path}`) : error;
  };
}

/** One session of an AgentboxSandboxClient. */
export class AgentboxSandboxSession implements SandboxSession<AgentboxSandboxSessionState>, AsyncDisposable {
  state: AgentboxSandboxSessionState;
  readonly #holder: SessionHolder;
  readonly #onClose: () => void;
  readonly #commands = new Map<number, Command>();
  #lastCommandId = 0;
  #archiveLimits: SandboxArchiveLimits | null | undefined;
  /** What belongs to one cell, and is made again for the next. */
  #cell: { session: Session; hasRoot: Promise<void>; ports: Map<number, Promise<number>> } | undefined;

  /** @internal */
  constructor(state: AgentboxSandboxSessionState, holder: SessionHolder, onClose: () => void) {
    this.state = state;
    this.#holder = holder;
    this.#onClose = onClose;
  }

  /** For `changes`, `download` and the rest. It is another one after limits.session_idle. */
  get session(): Session {
    return this.#holder.session;
  }

  /** For the agent's instructions: the working folder, limits, network and programs. */
  instructions(): string {
    return this.#holder.describe(this.state.manifest.root);
  }

  async start(): Promise<void> {
    await this.#current();
  }

  async running(): Promise<boolean> {
    return this.#holder.isRunning;
  }

  supportsPty(): boolean {
    return true;
  }

  async exec(args: ExecCommandArgs): Promise<SandboxExecResult> {
    const { cmd, shell, login = true, tty = false, yieldTimeMs = 10_000 } = args;
    const started = Date.now();
    refuseUser(args.runAs);
    const job = {
      ...(shell ? { argv: [shell, login ? "-lc" : "-c", cmd] } : bashJob(cmd, { login })),
      cwd: this.#resolve(args.workdir).path,
      env: this.state.environment,
    };
    let command: Command;
    try {
      command = new Command(await this.#current(), job, tty);
    } catch (error) {
      return refusal(this.#holder.explain(error), started);
    }
    const id = ++this.#lastCommandId;
    this.#commands.set(id, command);
    const notices = [...this.#holder.takeNotices(), ...(await this.#dropOldestCommand())];
    return this.#update(id, command, { ...args, yieldTimeMs }, notices, started);
  }

  async execCommand(args: ExecCommandArgs): Promise<string> {
    return formatExecResponse(await this.exec(args));
  }

  async writeStdin(args: WriteStdinArgs): Promise<string> {
    const { sessionId: id, chars, yieldTimeMs = 250 } = args;
    const started = Date.now();
    const command = this.#commands.get(id);
    if (!command) return formatExecResponse(refusal(`no running command has session ID ${id}`, started));
    const notices = chars ? await command.type(chars) : [];
    return formatExecResponse(await this.#update(id, command, { ...args, yieldTimeMs }, notices, started));
  }

  createEditor(runAs?: string): Editor {
    refuseUser(runAs);
    return createEditor(
      () => this.#current(),
      (path) => this.#resolve(path, true).path,
    );
  }

  async viewImage({ path, runAs }: ViewImageArgs): Promise<ToolOutputImage> {
    const session = await this.#current(runAs);
    const reading = session.readFile(this.#resolve(path).path, { maxBytes: MAX_VIEW_IMAGE_BYTES });
    return imageOutputFromBytes(path, await reading.catch(rethrowFor(path)));
  }

  async readFile({ path, runAs, maxBytes }: ReadFileArgs): Promise<Uint8Array> {
    const session = await this.#current(runAs);
    return (await session.readFile(this.#resolve(path).path).catch(rethrowFor(path))).subarray(0, maxBytes);
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    const session = await this.#current(runAs);
    const folder = this.#resolve(path);
    const entries = await session.listFiles(folder.path).catch(rethrowFor(path));
    return entries.map(({ name, type }) => ({
      name,
      path: posix.join(folder.workspaceRelativePath ?? folder.path, name),
      type: ({ file: "file", folder: "dir", link: "other", other: "other" } as const)[type],
    }));
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await statusOf(await this.#current(runAs), this.#resolve(path).path)) !== null;
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    return (await statusOf(await this.#current(runAs), this.#resolve(path).path))?.type === "directory";
  }

  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    const name = this.#resolve(path, true).workspaceRelativePath;
    if (name === undefined)
      throw new SandboxInvalidManifestPathError(`"${path}" is outside the manifest's root`);
    await this.applyManifest(
      new Manifest({ root: this.state.manifest.root, entries: { [name]: entry } }),
      runAs,
    );
  }

  async applyManifest(manifest: Manifest, runAs?: string): Promise<void> {
    checkManifest(manifest);
    const environment = await manifest.resolveEnvironment();
    await materialize(
      await this.#current(runAs),
      manifest,
      mergeManifestDelta(this.state.manifest, manifest),
    );
    // Merged again, since another call may have added entries meanwhile.
    this.state.manifest = mergeManifestDelta(this.state.manifest, manifest);
    this.state.environment = { ...this.state.environment, ...environment };
  }

  async persistWorkspace(): Promise<Uint8Array> {
    this.checkArchivable();
    return packWorkspace(await this.#current(), this.state.manifest);
  }

  async hydrateWorkspace(data: WorkspaceArchiveData, options: WorkspaceArchiveOptions = {}): Promise<void> {
    const { archiveLimits = this.#archiveLimits } = options;
    this.checkArchivable();
    await unpackWorkspace(
      await this.#current(),
      this.state.manifest.root,
      await toUint8Array(data),
      archiveLimits,
    );
  }

  /**
   * Restoring empties the root first, which must never reach a folder of the host. In an overlay it would also
   * turn the host's later edits into changes that undo them.
   * @internal
   */
  checkArchivable(): void {
    const { policy, options } = this.#holder;
    const { root } = this.state.manifest;
    const shared = [
      ...hostPlaces("read", policy, options),
      ...hostPlaces("write", policy, options),
      overlayPlace(options),
    ].find((place) => place && (isWithin(root, place) || isWithin(place, root)));
    if (shared) {
      throw new SandboxUnsupportedFeatureError(
        `agentbox cannot save or restore ${root} while the host's files are at ${shared}; give the manifest a root apart from them, or use session.save`,
      );
    }
  }

  setArchiveLimits(limits?: SandboxArchiveLimits | null): void {
    validateSandboxArchiveLimits(limits);
    this.#archiveLimits = limits;
  }

  /** Forwards a port of the host's loopback to the cell's, until the cell ends. */
  async resolveExposedPort(port: number): Promise<ExposedPortEndpoint> {
    const session = await this.#current();
    const forwarding = this.#cell?.ports.get(port) ?? session.forward(normalizeExposedPort(port));
    this.#cell?.ports.set(port, forwarding);
    return recordExposedPortEndpoint(
      this.state,
      { host: "127.0.0.1", port: await forwarding, tls: false },
      port,
    );
  }

  /** Ends the commands that are still running, and keeps the cell. */
  async stop(): Promise<void> {
    const commands = [...this.#commands.values()];
    this.#commands.clear();
    await Promise.all(commands.map((command) => command.kill()));
  }

  shutdown(): Promise<void> {
    return this.close();
  }

  delete(): Promise<void> {
    return this.close();
  }

  /** Destroys the cell. */
  async close(): Promise<void> {
    this.#onClose();
    this.#commands.clear();
    await this.#holder.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #resolve(path: string | undefined, forWrite = false) {
    const { root, extraPathGrants } = this.state.manifest;
    return new WorkspacePathPolicy({ root, extraPathGrants }).resolve(path, { forWrite });
  }

  async #current(runAs?: string): Promise<Session> {
    refuseUser(runAs);
    const session = await this.#holder.current();
    if (this.#cell?.session !== session) {
      this.#cell = { session, hasRoot: this.#makeRoot(session), ports: new Map() };
    }
    await this.#cell.hasRoot;
    return session;
  }

  async #makeRoot(session: Session): Promise<void> {
    const { root } = this.state.manifest;
    if (root === "/workspace") return;
    await runUtility(session, ["bash", "-c", 'mkdir -p "$0" && test -w "$0"', root]).catch((error) => {
      throw new SandboxConfigurationError(
        `the manifest's root, ${root}, is not writable in the cell; put it under /workspace (${error.message})`,
      );
    });
  }

  async #dropOldestCommand(): Promise<string[]> {
    const [oldest] = this.#commands;
    if (!oldest || this.#commands.size <= MOST_COMMANDS) return [];
    const [id, command] = oldest;
    this.#commands.delete(id);
    await command.kill();
    return [`the command with session ID ${id} was ended, since only ${MOST_COMMANDS} are kept.`];
  }

  async #update(
    id: number,
    command: Command,
    { yieldTimeMs, maxOutputTokens }: { yieldTimeMs: number; maxOutputTokens?: number },
    notices: string[],
    started: number,
  ): Promise<SandboxExecResult> {
    try {
      const update = await command.update(yieldTimeMs, maxOutputTokens, notices);
      const isRunning = update.exitCode === undefined;
      if (!isRunning) this.#commands.delete(id);
      return { ...update, sessionId: isRunning ? id : undefined, wallTimeSeconds: elapsedSeconds(started) };
    } catch (error) {
      this.#commands.delete(id);
      return refusal(this.#holder.explain(error), started);
    }
  }
}
