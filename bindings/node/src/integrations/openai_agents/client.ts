import { randomUUID } from "node:crypto";
import {
  cloneManifest,
  Manifest,
  normalizeSandboxClientCreateArgs,
  type SandboxClient,
  type SandboxClientCreateArgs,
  type SandboxClientOptions,
  type SandboxClientResumeOptions,
  SandboxConfigurationError,
  SandboxSnapshotNotRestorableError,
  type Snapshot,
  type SnapshotSpec,
} from "@openai/agents-core/sandbox";
import {
  deserializeManifest,
  readOptionalStringRecord,
  rehydratePersistedEnvironmentForRuntime,
  serializeManifestRecord,
  serializeRuntimeEnvironmentForPersistence,
} from "@openai/agents-core/sandbox/internal";
import type { Policy, Sandbox, SessionOptions } from "../../index.js";
import { overlayPlace } from "../places.js";
import { SessionHolder, toSandbox } from "../session_holder.js";
import { checkManifest } from "./manifest.js";
import { AgentboxSandboxSession, type AgentboxSandboxSessionState as State } from "./session.js";
import { type SnapshotTarget, toSnapshotTarget } from "./snapshots.js";

export interface AgentboxSandboxClientOptions extends SessionOptions {
  /** Where workspaces are saved, and resumed from. By default nothing is saved. */
  snapshot?: SnapshotSpec | undefined;
}

function refuseOptions(options: SandboxClientOptions | undefined): void {
  const [key] = Object.keys(options ?? {});
  if (key)
    throw new SandboxConfigurationError(`options.${key}: give agentbox's options to the client itself`);
}

/** Opens sessions for a SandboxAgent. */
export class AgentboxSandboxClient implements SandboxClient<SandboxClientOptions, State>, AsyncDisposable {
  readonly backendId = "agentbox";
  /** Otherwise the runner asks for every workspace to be saved on the host. */
  readonly supportsDefaultOptions = false;
  readonly #box: Sandbox;
  readonly #ownsBox: boolean;
  readonly #options: SessionOptions;
  readonly #snapshots: SnapshotTarget | undefined;
  readonly #open = new Map<
    string,
    { session: AgentboxSandboxSession; snapshots: SnapshotTarget | undefined }
  >();

  /** Takes a Sandbox or a policy. `options` are those of Sandbox.session, and `snapshot`. */
  constructor(sandbox?: Sandbox | Policy, { snapshot, ...options }: AgentboxSandboxClientOptions = {}) {
    this.#snapshots = toSnapshotTarget(snapshot);
    this.#options = options;
    this.#box = toSandbox(sandbox);
    this.#ownsBox = this.#box !== sandbox;
  }

  /** For the agent's instructions: limits, network and programs. It opens a session to ask. */
  async instructions(): Promise<string> {
    await using session = await this.create();
    return session.instructions();
  }

  async create(
    args?: SandboxClientCreateArgs | Manifest,
    manifestOptions?: SandboxClientOptions,
  ): Promise<AgentboxSandboxSession> {
    const given = normalizeSandboxClientCreateArgs(args, manifestOptions);
    const { options, snapshot, archiveLimits } = given;
    const manifest = this.#rootedAtOverlay(given.manifest);
    refuseOptions(options);
    checkManifest(manifest);
    const snapshots = snapshot ? toSnapshotTarget(snapshot) : this.#snapshots;
    const empty = new Manifest({ version: manifest.version, root: manifest.root });
    return this.#openSession({ sessionId: randomUUID(), manifest: empty }, snapshots, async (session) => {
      session.setArchiveLimits(archiveLimits);
      await session.applyManifest(manifest);
    });
  }

  /** Gives the state's session if this client still has it open, or else a new one from its snapshot. */
  async resume(state: State, options: SandboxClientResumeOptions = {}): Promise<AgentboxSandboxSession> {
    refuseOptions(options.clientOptions);
    checkManifest(state.manifest);
    const open = this.#open.get(state.sessionId);
    if (open) return open.session;
    if (!state.snapshot) {
      throw new SandboxSnapshotNotRestorableError(
        "the session has been closed, and nothing was saved; give `snapshot` to the client that starts it",
      );
    }
    if (state.snapshot.type !== this.#snapshots?.type) {
      throw new SandboxSnapshotNotRestorableError(
        "give the client the `snapshot` that this state was saved with",
      );
    }
    const { data } = await this.#snapshots.store.load({ id: state.snapshot.id });
    // With an id of its own, it leaves the snapshot as it is, to be resumed again.
    const resumed = { ...state, sessionId: randomUUID(), exposedPorts: undefined };
    return this.#openSession(resumed, this.#snapshots, async (session) => {
      session.setArchiveLimits(options.archiveLimits);
      await session.hydrateWorkspace(data);
    });
  }

  /** The runner compares a saved root with this manifest's. */
  resolveTrustedManifestForResume(manifest: Manifest): Manifest {
    return this.#rootedAtOverlay(manifest);
  }

  canPersistOwnedSessionState(state: State): boolean {
    return this.#open.get(state.sessionId)?.snapshots !== undefined;
  }

  /** Also saves a snapshot, if the session is open and has a place for one. */
  async serializeSessionState(state: State): Promise<Record<string, unknown>> {
    const { session, snapshots } = this.#open.get(state.sessionId) ?? {};
    if (session && snapshots) {
      const { type, store, id = state.sessionId, metadata } = snapshots;
      state.snapshot = {
        type,
        ...(await store.save({ id, data: await session.persistWorkspace(), metadata })),
      };
    }
    return {
      sessionId: state.sessionId,
      manifest: serializeManifestRecord(state.manifest),
      environment: serializeRuntimeEnvironmentForPersistence(state.manifest, state.environment ?? {}),
      snapshot: state.snapshot ?? null,
    };
  }

  async deserializeSessionState(saved: Record<string, unknown>): Promise<State> {
    if (typeof saved.sessionId !== "string")
      throw new SandboxConfigurationError("this state is not agentbox's");
    const manifest = deserializeManifest(saved.manifest as Record<string, unknown>);
    const environment = readOptionalStringRecord(saved.environment);
    return {
      sessionId: saved.sessionId,
      manifest,
      environment: await rehydratePersistedEnvironmentForRuntime(manifest, environment),
      snapshot: saved.snapshot as Snapshot | null,
    };
  }

  /** Closes the state's session, and keeps its snapshot. */
  async delete(state: State): Promise<void> {
    await this.#open.get(state.sessionId)?.session.close();
  }

  /** Closes the sessions that are open. A Sandbox that was given stays open. */
  async close(): Promise<void> {
    try {
      await Promise.all(Array.from(this.#open.values(), ({ session }) => session.close()));
    } finally {
      if (this.#ownsBox) await this.#box.close();
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Otherwise the agent would work beside the user's project, and no change would reach the diff. */
  #rootedAtOverlay(manifest: Manifest): Manifest {
    const root = overlayPlace(this.#options);
    return root && manifest.root === "/workspace" ? cloneManifest({ ...manifest, root }) : manifest;
  }

  async #openSession(
    state: State,
    snapshots: SnapshotTarget | undefined,
    fill: (session: AgentboxSandboxSession) => Promise<void>,
  ): Promise<AgentboxSandboxSession> {
    const holder = new SessionHolder(this.#box, this.#options);
    const session = new AgentboxSandboxSession(state, holder, () => this.#open.delete(state.sessionId));
    this.#open.set(state.sessionId, { session, snapshots });
    try {
      if (snapshots) session.checkArchivable();
      await fill(session);
      return session;
    } catch (error) {
      await session.close();
      throw error;
    }
  }
}
