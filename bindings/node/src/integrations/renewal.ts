import { AgentboxError, type Result, type Sandbox, type Session, type SessionOptions } from "../index.js";
import { runUtility } from "./commands.js";

const NEVER_CARRIED = "variables, processes, installed packages or changes elsewhere in the sandbox";

export interface Renewal {
  session: Session;
  /** What the new session has, in words for the model. */
  carried: string;
}

async function runOnEach(session: Session, argv: string[], names: readonly string[]): Promise<void> {
  if (names.length === 0) return;
  const input = names.map((name) => `/workspace/${name}\0`).join("");
  await runUtility(session, ["xargs", "-0", ...argv], { input });
}

async function setModes(session: Session, modes: [string, number][]): Promise<void> {
  for (const mode of new Set(modes.map(([, each]) => each))) {
    const names = modes.filter(([, each]) => each === mode).map(([name]) => name);
    await runOnEach(session, ["chmod", mode.toString(8)], names);
  }
}

/** Gives the names that could not be carried. The files never touch the host's disk. */
async function carryFiles(last: Result, session: Session): Promise<string[]> {
  const masked = new Set(last.filesMasked);
  const files = new Map(Object.entries(last.files).filter(([name]) => !masked.has(name)));
  await runOnEach(session, ["rm", "-f"], last.filesDeleted);
  await runOnEach(session, ["mkdir", "-p"], Object.keys(last.folders));
  await runUtility(session, ["true"], { files });
  await setModes(
    session,
    Object.entries(last.fileModes).filter(([name]) => files.has(name)),
  );
  await setModes(session, Object.entries(last.folders));
  const commits = last.changes?.commits.length ? ["the new commits"] : [];
  return [...Object.keys(last.filesOmitted), ...masked, ...commits];
}

/** Carries a model's work from a session that has ended to a new one, since its files exist nowhere else. */
export async function renew(box: Sandbox, ended: Session, options: SessionOptions): Promise<Renewal> {
  // A branch is refused if a file was masked. Then the rest is carried.
  const branch = options.overlay && (await ended.branch().catch(() => undefined));
  const last = await ended.close();
  if (branch) return { session: branch, carried: `the workspace and its commits, and no ${NEVER_CARRIED}` };
  const session = await box.session(options);
  try {
    const lost = await carryFiles(last, session);
    const exceptions = lost.length > 0 ? ` except ${JSON.stringify(lost).slice(0, 1000)}` : "";
    return { session, carried: `the files of /workspace${exceptions}, and no ${NEVER_CARRIED}` };
  } catch (error) {
    if (!(error instanceof AgentboxError)) throw error;
    return { session, carried: `only some of the files (${error.message}), and no ${NEVER_CARRIED}` };
  }
}
