import * as checks from "./checks.js";
import type { ApplyOptions, DiffOptions } from "./generated/requests.js";
import type { Change, ChangesFields, ResultFields } from "./generated/values.js";
import { native, type Value } from "./native.js";
import { done, finished } from "./operation.js";
import { toRequest } from "./request.js";
import type { Path } from "./types.js";
import { read, take, toText } from "./value.js";

/** A base class whose argument becomes the instance. That is quicker than a copy of each field. */
function withFields<Fields extends object>(): new (fields: Fields) => Fields {
  return class {
    constructor(fields: Fields) {
      // biome-ignore lint/correctness/noConstructorReturn: see above
      return Object.setPrototypeOf(fields, new.target.prototype);
    }
  } as new (
    fields: Fields,
  ) => Fields;
}

/** A long stream is decoded at its first use, since that holds up the event loop. */
function defineText(
  result: { stdout: string; stderr: string },
  name: "stdout" | "stderr",
  bytes: Buffer,
): void {
  if (bytes.length <= 1 << 20) {
    result[name] = toText(bytes);
    return;
  }
  let text: string | undefined;
  Object.defineProperty(result, name, { enumerable: true, get: () => (text ??= toText(bytes)) });
}

/** How an overlay differs from the host's folder. It outlives the cell. */
export class Changes extends withFields<ChangesFields>() {
  readonly #value: Value;

  /** @internal */
  constructor(fields: ChangesFields, value: Value) {
    super(fields);
    this.#value = value;
  }

  /** The paths of `files` that are new. */
  get added(): string[] {
    return this.#pathsOf("added");
  }

  get modified(): string[] {
    return this.#pathsOf("modified");
  }

  get deleted(): string[] {
    return this.#pathsOf("deleted");
  }

  /** A diff in git's format. The code's bytes are not escaped. */
  async diff(options: DiffOptions = {}): Promise<string> {
    const operation = native.changesDiff(this.#value, toRequest("DiffOptions", options));
    return toText(await take(await finished(operation), "bytes"));
  }

  /**
   * Writes the changes to the host's folder, all or none. Gives the names that it skipped, each with the reason.
   * Rejects with a PolicyError if one of the host's files has changed meanwhile.
   */
  async apply(options: ApplyOptions = {}): Promise<Record<string, string>> {
    const operation = native.changesApply(this.#value, toRequest("ApplyOptions", options));
    return take(await finished(operation), { map: "plain" });
  }

  #pathsOf(kind: Change["kind"]): string[] {
    return this.files.filter((change) => change.kind === kind).map((change) => change.path);
  }
}

/** What happened in a call. */
export class Result extends withFields<Omit<ResultFields, "changes">>() {
  /** `stdoutBytes` as text, with U+FFFD for what is not UTF-8. */
  declare readonly stdout: string;
  declare readonly stderr: string;
  /** For a call with an overlay. */
  declare readonly changes: Changes | null;
  readonly #value: Value;

  /** @internal */
  constructor(fields: ResultFields, value: Value) {
    super(fields);
    defineText(this, "stdout", fields.stdoutBytes);
    defineText(this, "stderr", fields.stderrBytes);
    this.changes = fields.changes && new Changes(fields.changes, value);
    this.#value = value;
  }

  /** Returns this result, or throws a RunError unless it is `ok`. */
  check(): this {
    try {
      native.resultCheck(this.#value);
      return this;
    } catch (error) {
      // Not enumerable, or a log of the error would have all the output.
      throw Object.defineProperty(error, "result", { value: this });
    }
  }

  /** Short text for a model: the start and end of the output, the error, and what was refused or left out. */
  forModel(maxChars = 2000): string {
    const text = native.resultForModel(this.#value, checks.count("maxChars", maxChars, 0));
    const bytes = Buffer.alloc(Number(native.json(text)));
    native.copyBytes(text, "", 0, bytes);
    native.release(text);
    return toText(bytes);
  }

  /** Writes `files` and `folders` under a folder of the host, all or none. It follows no link inside that. */
  async saveFiles(folder: Path, options: { overwrite?: boolean | undefined } = {}): Promise<void> {
    const overwrite = checks.flag("overwrite", checks.options(options, ["overwrite"]).overwrite);
    await done(native.resultSaveFiles(this.#value, checks.path("folder", folder), overwrite));
  }
}

export async function toResult(value: Value): Promise<Result> {
  return new Result(await read(value, { struct: "Result" }), value);
}

export async function toChanges(value: Value): Promise<Changes> {
  return new Changes(await read(value, { struct: "Changes" }), value);
}
