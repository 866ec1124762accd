import { realpath, stat } from "node:fs/promises";
import { dirname, join, relative, resolve } from "node:path";
import {
  type Entry,
  type GitRepo,
  type LocalDir,
  type LocalFile,
  type Manifest,
  Permissions,
  SandboxGitCloneError,
  SandboxLocalArtifactError,
  type SandboxPathGrant,
  SandboxUnsupportedFeatureError,
} from "@openai/agents-core/sandbox";
import type { Session } from "../../index.js";
import { runUtility } from "../commands.js";
import { isWithin } from "../places.js";

const ENTRY_TYPES = ["file", "dir", "local_file", "local_dir", "git_repo"];

// The arguments are a URL, a ref, a path in the repository, and the destination.
const CLONE_SCRIPT = `
set -e
clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
if [[ $2 =~ ^[0-9a-fA-F]{7,40}$ ]]; then
  git clone -q -- "$1" "$clone"
  git -C "$clone" checkout -q "$2"
else
  git -c advice.detachedHead=false clone -q --depth 1 \${2:+--branch="$2"} -- "$1" "$clone"
fi
cp -aT -- "$clone/$3" "$4"`;

function unsupported(what: string, advice: string): never {
  throw new SandboxUnsupportedFeatureError(`agentbox does not support ${what}; ${advice}`);
}

export function refuseUser(runAs: string | undefined): void {
  if (runAs) unsupported(`runAs ("${runAs}")`, "give `user` to the client instead");
}

export function checkManifest(manifest: Manifest): void {
  if (manifest.users.length > 0 || manifest.groups.length > 0) {
    unsupported("runAs, or a manifest's users and groups", "give `user` to the client instead");
  }
  for (const { path, hostPath } of manifest.extraPathGrants) {
    if (hostPath) unsupported(`the hostPath of "${path}"`, "give `read` or `write` to the client instead");
  }
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    if (!ENTRY_TYPES.includes(entry.type)) {
      unsupported(`the ${entry.type} at "${logicalPath}"`, "give `read` or `write` to the client instead");
    }
    if (entry.group) unsupported(`the group of "${logicalPath}"`, "leave it out");
  }
}

/** As in the SDK's own clients, a source is in the current folder or a grant, and is not reached by a link. */
async function localSource(entry: LocalFile | LocalDir, grants: SandboxPathGrant[]): Promise<string> {
  const code = entry.type === "local_dir" ? "local_dir_read_error" : "local_file_read_error";
  const refuse = (reason: string): never => {
    throw new SandboxLocalArtifactError(`the ${entry.type} "${entry.src}" ${reason}`, code);
  };
  const given = resolve(entry.src);
  const base =
    [process.cwd(), ...grants.map(({ path }) => path)].find((folder) => isWithin(folder, given)) ??
    refuse("is outside the current folder; add it to the manifest's extraPathGrants");
  const source = await realpath(given).catch((error) => refuse(`cannot be read: ${error.code}`));
  if (source !== join(await realpath(base), relative(base, given))) refuse("is reached by a link");
  const status = await stat(source);
  if (entry.type === "local_dir" && !status.isDirectory()) refuse("is not a folder");
  if (entry.type === "local_file" && !status.isFile()) refuse("is not a file");
  return source;
}

/** Clones in the cell, so the policy's network rules apply. */
async function clone(session: Session, entry: GitRepo, destination: string): Promise<void> {
  const { host = "github.com", repo, ref = "", subpath = "" } = entry;
  const url = repo.includes("://") ? repo : `https://${host}/${repo}.git`;
  await runUtility(session, ["mkdir", "-p", dirname(destination)]);
  const result = await session.exec(["bash", "-c", CLONE_SCRIPT, "bash", url, ref, subpath, destination]);
  if (!result.ok) throw new SandboxGitCloneError(`cannot clone to ${destination}: ${result.forModel()}`);
}

async function place(
  session: Session,
  entry: Entry,
  path: string,
  grants: SandboxPathGrant[],
): Promise<void> {
  if (entry.type === "file") await session.writeFile(path, entry.content);
  else if (entry.type === "dir") await runUtility(session, ["mkdir", "-p", path]);
  else if (entry.type === "git_repo") await clone(session, entry, path);
  else if (entry.type === "local_file" || entry.type === "local_dir") {
    await session.upload(await localSource(entry, grants), path);
  }
}

/** Puts the entries of a checked manifest under `target`'s root, one at a time. */
export async function materialize(session: Session, added: Manifest, target: Manifest): Promise<void> {
  const entries = Array.from(added.iterEntries(), ({ logicalPath, entry }) => ({
    entry,
    path: join(target.root, logicalPath),
  }));
  for (const { entry, path } of entries) await place(session, entry, path, target.extraPathGrants);
  // Last, and from the inside out, since a folder's mode may forbid changes in it.
  for (const { entry, path } of entries.reverse()) {
    if (entry.permissions === undefined) continue;
    const mode = new Permissions(entry.permissions).toMode() & 0o1777;
    await runUtility(session, ["chmod", mode.toString(8), path]);
  }
}
