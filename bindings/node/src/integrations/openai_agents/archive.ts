import {
  type Manifest,
  resolveSandboxArchiveLimits,
  SandboxArchiveError,
  type SandboxArchiveLimits,
  SandboxWorkspaceArchiveReadError,
  SandboxWorkspaceArchiveWriteError,
} from "@openai/agents-core/sandbox";
import type { Session } from "../../index.js";

const LARGEST_ARCHIVE = 1 << 30;

const MEASURE_SCRIPT =
  "set -o pipefail; tar --list --verbose --numeric-owner | awk '{ size += $3 } END { printf \"%d %.0f\", NR, size }'";
const REPLACE_SCRIPT =
  "find . -mindepth 1 -type d ! -perm -u=rwx -exec chmod u+rwx {} ';' && find . -mindepth 1 -delete && " +
  "tar --extract --no-same-owner --preserve-permissions";

/** The manifest's root as a tar archive, without its ephemeral entries. The cell decides what is in it. */
export async function packWorkspace(session: Session, manifest: Manifest): Promise<Buffer> {
  const refuse = (reason: string): never => {
    throw new SandboxWorkspaceArchiveReadError(`cannot save ${manifest.root}: ${reason}`);
  };
  const skipped = Array.from(manifest.ephemeralPersistencePaths(), (path) =>
    path ? `--exclude=./${path}` : "--exclude=.",
  );
  const argv = ["tar", "--create", "--anchored", "--no-wildcards", ...skipped, "."];
  await using call = session.start({ argv, cwd: manifest.root });
  const pieces: Buffer[] = [];
  let size = 0;
  for await (const { stream, bytes } of call) {
    if (stream === "stdout") pieces.push(bytes);
    size += bytes.length;
    if (size > LARGEST_ARCHIVE) refuse("it is larger than 1 GiB");
  }
  const result = await call.wait();
  // 1 means that a file changed while it was read, as a server's log does.
  if (result.exitCode !== 0 && result.exitCode !== 1)
    refuse(`tar ${result.summary}. ${result.stderr.slice(0, 1000)}`);
  if (result.outputMasked) refuse("a file has text that would be masked, which would destroy its real value");
  return Buffer.concat(pieces);
}

/** Replaces all that is in `root`, unless the archive is malformed or over a limit. The host never parses it. */
export async function unpackWorkspace(
  session: Session,
  root: string,
  archive: Uint8Array,
  given: SandboxArchiveLimits | null | undefined,
): Promise<void> {
  const limits = resolveSandboxArchiveLimits(given);
  const check = (key: keyof SandboxArchiveLimits, value: number) => {
    const most = limits?.[key] ?? Number.POSITIVE_INFINITY;
    if (value > most)
      throw new SandboxArchiveError(`the archive is over ${key}: ${value}, where ${most} is allowed`);
  };
  const run = async (script: string) => {
    const result = await session.exec(["bash", "-c", script], { cwd: root, input: archive });
    if (!result.ok)
      throw new SandboxWorkspaceArchiveWriteError(`cannot restore ${root}: ${result.forModel()}`);
    return result.stdout;
  };
  // tar takes anything shorter than one of its blocks for an empty archive.
  if (archive.length < 1024) throw new SandboxArchiveError("the data is too short to be a tar archive");
  check("maxInputBytes", archive.length);
  const [members, size] = (await run(MEASURE_SCRIPT)).split(" ");
  check("maxMembers", Number(members));
  check("maxExtractedBytes", Number(size));
  await run(REPLACE_SCRIPT);
}
