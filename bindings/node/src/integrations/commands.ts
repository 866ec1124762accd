import { constants } from "node:os";
import { AgentboxError, FileError, type Job, type Session, type StepOptions } from "../index.js";

/** Linux allows 128 KiB for one argument. */
const LONGEST_ARGUMENT = 120_000;

const ERROR_NUMBERS: Record<string, number> = {
  "No such file or directory": constants.errno.ENOENT,
  "Not a directory": constants.errno.ENOTDIR,
  "Is a directory": constants.errno.EISDIR,
  "Permission denied": constants.errno.EACCES,
  "Read-only file system": constants.errno.EROFS,
};

export interface FileStatus {
  type: "file" | "directory" | "other";
  size: number;
}

/** A job that runs a command in a new bash. */
export function bashJob(command: string, { login = false } = {}): Pick<Job, "argv" | "source" | "language"> {
  if (Buffer.byteLength(command) > LONGEST_ARGUMENT) return { source: command, language: "bash" };
  return { argv: ["bash", login ? "-lc" : "-c", "--", command] };
}

/** No program takes an absolute path for an option. `..` is left to the cell, which knows its links. */
export function absolute(folder: string, path: string): string {
  return (path.startsWith("/") ? path : `${folder}/${path}`).replace(/\/(\.?\/)+/g, "/");
}

export function isMissing(error: unknown): boolean {
  return error instanceof FileError && (error.code === "ENOENT" || error.code === "ENOTDIR");
}

/** Runs one of the cell's file utilities, and gives its output. It fails as the session's file functions do. */
export async function runUtility(
  session: Session,
  argv: readonly string[],
  options: StepOptions = {},
): Promise<string> {
  const result = await session.exec(argv, { ...options, env: { LC_ALL: "C" } });
  if (result.ok) return result.stdout;
  const message = result.stderr.trim();
  const errorNumber = ERROR_NUMBERS[message.slice(message.lastIndexOf(": ") + 2)];
  if (result.exitCode === 1 && errorNumber) throw new FileError(message, errorNumber);
  throw new AgentboxError(`${argv[0]} failed in the cell: ${result.forModel()}`);
}

export function typeOfMode(hexadecimal: string): FileStatus["type"] {
  const format = Number.parseInt(hexadecimal, 16) & 0o170000;
  if (format === 0o100000) return "file";
  return format === 0o040000 ? "directory" : "other";
}

/** Follows links. Gives null if nothing is at the absolute path. */
export async function statusOf(
  session: Session,
  path: string,
  options: StepOptions = {},
): Promise<FileStatus | null> {
  try {
    const [mode = "", size] = (await runUtility(session, ["stat", "-Lc", "%f %s", path], options)).split(" ");
    return { type: typeOfMode(mode), size: Number(size) };
  } catch (error) {
    if (isMissing(error)) return null;
    throw error;
  }
}
