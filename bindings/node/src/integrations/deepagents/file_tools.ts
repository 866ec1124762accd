import {
  applyGrepMaxCount,
  BaseSandbox,
  type EditResult,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileInfo,
  type FileOperationError,
  type FileUploadResponse,
  type GlobResult,
  type GrepResult,
  type LsResult,
  type WriteResult,
} from "deepagents";
import { AgentboxError, FileError } from "../../index.js";
import { absolute, typeOfMode } from "../commands.js";
import { notesOn, withNotes } from "../notes.js";
import type { SessionHolder } from "../session_holder.js";
import { signalOfRun } from "./signal.js";

const LARGEST_EDITED_FILE = 32 << 20;
const LARGEST_OUTPUT = 8 << 20;

/** deepagents saves long results and old history in these, and a cell's root is read-only. */
const ARTIFACT_FOLDERS = /^\/(large_tool_results|conversation_history)(\/|$)/;

const ERRORS: Record<string, FileOperationError> = {
  ENOENT: "file_not_found",
  EISDIR: "is_directory",
  EACCES: "permission_denied",
  EPERM: "permission_denied",
  EROFS: "permission_denied",
  ENOTDIR: "invalid_path",
  ENAMETOOLONG: "invalid_path",
  ELOOP: "invalid_path",
};

// $1 is a folder, and $2 a pattern. Bash expands the wildcards in an unquoted variable, and nothing else.
// Matching in the cell keeps a slow pattern off the host's event loop.
const GLOB_SCRIPT = String.raw`
cd -- "$1" || exit
shopt -s globstar dotglob nullglob
IFS=
for path in $2; do [[ -e $path ]] && printf '%s\0' "$path"; done |
  xargs -0r stat -L --printf '%f %s %Y %n\0'`;

// $1 is a file or folder, $2 the text, and $3 grep's option for case. The rest are tests for find.
const GREP_SCRIPT = `
stat -L -- "$1" >/dev/null || exit
find -H "$1" -type f "\${@:4}" -exec grep -HnIFZ $3 -e "$2" {} + 2>/dev/null
true`;

function toFileInfo(folder: string, record: string): FileInfo[] {
  const [, mode = "", size, seconds, name] = /^(\w+) (\d+) (-?\d{1,12}) (?:\.\/)?(.*)$/s.exec(record) ?? [];
  if (!name) return [];
  // deepagents' permission rules drop a path that is not absolute.
  const path = absolute(folder, name);
  const modified_at = new Date(Number(seconds) * 1000).toISOString();
  return [{ path, is_dir: typeOfMode(mode) === "directory", size: Number(size), modified_at }];
}

/** A failure that deepagents has no code for, such as a full disk, is thrown. */
function codeOf(error: unknown): FileOperationError {
  const code = error instanceof FileError && ERRORS[error.code];
  if (!code) throw error;
  return code;
}

/**
 * deepagents' file tools. They run apart from the model's shell, whose folder, aliases and variables would break
 * them. The inherited ones that lose odd names or bytes are replaced.
 */
export class FileTools extends BaseSandbox {
  readonly id: string;
  readonly #holder: SessionHolder;

  constructor(id: string, holder: SessionHolder) {
    super();
    this.id = id;
    this.#holder = holder;
  }

  resolve(path: string): string {
    return ARTIFACT_FOLDERS.test(path) ? `/tmp/deepagents${path}` : absolute(this.#holder.folder, path);
  }

  /** For the commands of the inherited tools. */
  async execute(command: string): Promise<ExecuteResponse> {
    const { stdout, stderr, exitCode, truncated } = await this.#runScript(command);
    const output = exitCode === 0 ? stdout : stdout + stderr;
    const notes = truncated ? ["the output was cut at 8 MiB"] : [];
    return { output: withNotes(output, notes), exitCode, truncated };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const session = await this.#holder.current();
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      const error = path.includes("\0")
        ? "invalid_path"
        : await session.writeFile(this.resolve(path), content).then(() => null, codeOf);
      responses.push({ path, error });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const session = await this.#holder.current();
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      const got = path.includes("\0")
        ? "invalid_path"
        : await session.readFile(this.resolve(path)).catch(codeOf);
      responses.push(
        typeof got === "string" ? { path, content: null, error: got } : { path, content: got, error: null },
      );
    }
    return responses;
  }

  override async ls(path: string): Promise<LsResult> {
    const session = await this.#holder.current();
    const folder = path.endsWith("/") ? path : `${path}/`;
    const entries = await session.listFiles(path).catch((error) => {
      // deepagents lists folders that may not exist, such as those of skills.
      if (error instanceof FileError && error.code === "ENOENT") return [];
      throw error;
    });
    const files = entries.map(({ name, type, size, modified }) => ({
      path: folder + name + (type === "folder" ? "/" : ""),
      is_dir: type === "folder",
      size,
      modified_at: modified.toJSON() ?? undefined,
    }));
    return { files };
  }

  override async glob(pattern: string, path = "/"): Promise<GlobResult> {
    // With "./" before it, stat takes no match for an option.
    const anchored = pattern.startsWith("/") ? pattern : `./${pattern}`;
    const folder = this.#searched(path);
    const found = await this.#runScript(GLOB_SCRIPT, folder, anchored);
    if (found.exitCode !== 0 && !found.stdout) return { error: found.stderr.trim() };
    const records = found.stdout.split("\0").slice(0, -1);
    return { files: records.flatMap((record) => toFileInfo(folder, record)), truncated: found.truncated };
  }

  override async grep(
    pattern: string,
    path = "/",
    glob: string | null = null,
    maxCount: number | null = null,
    options: { ignoreCase?: boolean } = {},
  ): Promise<GrepResult> {
    const name = glob?.replace(/^(\*\*\/)+/, "");
    const tests = name?.includes("/")
      ? ["-path", `*/${name.replaceAll("**/", "*")}`]
      : ["-name", name || "*"];
    const caseOption = options.ignoreCase ? "-i" : "";
    const found = await this.#runScript(GREP_SCRIPT, this.#searched(path), pattern, caseOption, ...tests);
    if (found.exitCode !== 0) return { error: found.stderr.trim() };
    const matches = Array.from(
      found.stdout.matchAll(/([^\0]+)\0(\d+):([^\n]*)\n/gy),
      ([, path = "", line, text = ""]) => ({ path, line: Number(line), text }),
    );
    return applyGrepMaxCount({ result: { matches, truncated: found.truncated }, maxCount });
  }

  override async write(path: string, content: string): Promise<WriteResult> {
    const written = await super.write(path, content);
    if (!written.error?.endsWith("permission_denied")) return written;
    return { error: `${written.error}. The working folder is ${this.#holder.folder}.` };
  }

  override async edit(path: string, before: string, after: string, replaceAll = false): Promise<EditResult> {
    const session = await this.#holder.current();
    let text: string;
    try {
      // In latin1 each byte is a character, so bytes that are not UTF-8 come back as they were.
      text = await session.readFile(path, { encoding: "latin1", maxBytes: LARGEST_EDITED_FILE });
    } catch (error) {
      if (error instanceof FileError && error.code === "ENOENT") return { error: `File '${path}' not found` };
      throw error;
    }
    const oldText = Buffer.from(before).toString("latin1");
    const newText = Buffer.from(after).toString("latin1");
    if (oldText === "" && text !== "") return { error: "The old string may be empty only if the file is" };
    const parts = oldText === "" ? ["", ""] : text.split(oldText);
    const occurrences = parts.length - 1;
    if (occurrences === 0) return { error: `String not found in '${path}'` };
    if (occurrences > 1 && !replaceAll) {
      return { error: `Multiple occurrences in '${path}'; give more context, or replace all ${occurrences}` };
    }
    if (text.length + occurrences * (newText.length - oldText.length) > LARGEST_EDITED_FILE) {
      return { error: `The edit would make '${path}' larger than 32 MiB; use a command instead` };
    }
    await session.writeFile(path, Buffer.from(parts.join(newText), "latin1"));
    return { path, filesUpdate: null, occurrences };
  }

  /** deepagents searches "/" by default, where the runtimes' files would bury the model's own. */
  #searched(path: string): string {
    return path === "/" ? this.#holder.folder : path;
  }

  /** The output is streamed, because a listing may be longer than limits.output. */
  async #runScript(script: string, ...args: string[]) {
    const session = await this.#holder.current();
    const call = session.start({ argv: ["bash", "-c", script, "bash", ...args], signal: signalOfRun() });
    let stdout = "";
    let truncated = false;
    for await (const { stream, text } of call) {
      if (stream === "stdout") stdout += text;
      truncated = stdout.length > LARGEST_OUTPUT;
      if (truncated) break;
    }
    if (truncated) call.cancel();
    const result = await call.wait();
    if (truncated) return { stdout, stderr: "", exitCode: 0, truncated };
    if (result.exitCode === null) throw new AgentboxError(notesOn(result).join(" "));
    return { stdout, stderr: result.stderr, exitCode: result.exitCode, truncated };
  }
}
