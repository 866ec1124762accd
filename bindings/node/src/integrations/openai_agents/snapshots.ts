import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import {
  type RemoteSnapshotSpec,
  type RemoteSnapshotStore,
  SandboxConfigurationError,
  SandboxSnapshotNotRestorableError,
  type SnapshotSpec,
} from "@openai/agents-core/sandbox";

/** Where a session's snapshots go. Only the program's own configuration makes one, never saved state. */
export interface SnapshotTarget extends Pick<RemoteSnapshotSpec, "id" | "store" | "metadata"> {
  type: string;
}

function folderStore(folder: string): RemoteSnapshotStore {
  const fileOf = (id: string) => {
    if (!/^[\w-]+$/.test(id)) throw new SandboxSnapshotNotRestorableError(`"${id}" is not a snapshot's id`);
    return join(folder, `${id}.tar`);
  };
  return {
    async save({ id = randomUUID(), data }) {
      const partial = fileOf(randomUUID());
      await mkdir(folder, { recursive: true, mode: 0o700 });
      try {
        await writeFile(partial, data, { mode: 0o600 });
        await rename(partial, fileOf(id));
      } finally {
        await rm(partial, { force: true });
      }
      return { id };
    },
    load: async ({ id }) => ({ data: await readFile(fileOf(id)) }),
  };
}

export function toSnapshotTarget(spec: SnapshotSpec | undefined): SnapshotTarget | undefined {
  if (!spec || spec.type === "noop") return undefined;
  if (spec.type === "local" && typeof spec.baseDir === "string") {
    return { type: "local", store: folderStore(spec.baseDir) };
  }
  if (spec.type === "remote" && spec.store) return spec as RemoteSnapshotSpec;
  throw new SandboxConfigurationError(
    'snapshot: agentbox takes { type: "local", baseDir }, { type: "remote", store } or { type: "noop" }',
  );
}
