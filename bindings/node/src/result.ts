import { type InspectOptions, inspect } from "node:util";
import * as checks from "./checks.js";
import { RESULT_FIELDS } from "./generated/readers.js";
import type { ApplyOptions, DiffOptions } from "./generated/requests.js";
import type { Change, ChangesFields, ResultFields } from "./generated/values.js";
import { native, type Value } from "./native.js";
import { done, finished } from "./operation.js";
import { toRequest } from "./request.js";
import type { Path } from "./types.js";
import { fromJson, read, take, toText } from "./value.js";

/** A result of up to this size is read in one go. */
const MOST_SMALL_BYTES = 16 << 10;

/** A base class that gives a class the types of fields that it defines by itself. */
function withFields<Fields extends object>(): new () => Fields {
  return class {} as new () => Fields;
}

function accessors<Owner>(getters: Record<string, (owner: Owner) => unknown>): PropertyDescriptorMap {
  const descriptors: PropertyDescriptorMap = {};
  for (const [name, getter] of Object.entries(getters)) {
    descriptors[name] = {
      enumerable: true,
      get(this: Owner) {
        return getter(this);
      },
    };
  }
  return descriptors;
}

/** How an overlay differs from the host's folder. It outlives the cell. */
export class Changes extends withFields<ChangesFields>() {
  readonly #value: Value;

  /** @internal */
  constructor(fields: ChangesFields, value: Value) {
    super();
    Object.assign(this, fields);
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

  #value!: Value;
  /** Only a result that is ok goes without them, until one is used. */
  #fields: ResultFields | undefined;
  #stdout: string | undefined;
  #stderr: string | undefined;
  #changes: Changes | null = null;

  /**
   * Each field is made at its first use, since making them all adds a fifth to a short call's time. They are
   * the instance's own, so that spreading it and `postMessage` copy them.
   */
  static readonly #accessors = accessors<Result>({
    ...Object.fromEntries(RESULT_FIELDS.map((name) => [name, (result: Result) => result.#read()[name]])),
    ok: (result) => result.#fields?.ok ?? true,
    exitCode: (result) => (result.#fields ? result.#fields.exitCode : 0),
    stdout: (result) => (result.#stdout ??= toText(result.stdoutBytes)),
    stderr: (result) => (result.#stderr ??= toText(result.stderrBytes)),
    changes: (result) => {
      const { changes } = result.#read();
      result.#changes ??= changes && new Changes(changes, result.#value);
      return result.#changes;
    },
  });

  private constructor() {
    super();
    Object.defineProperties(this, Result.#accessors);
  }

  /**
   * Rejects with the signal's reason if that cancelled the call.
   * @internal
   */
  static async from(value: Value | Promise<Value>, signal?: AbortSignal): Promise<Result> {
    const result = new Result(); // While the program runs.
    result.#value = await value;
    result.#stdout = native.stdoutIfOkAndSmall(result.#value, MOST_SMALL_BYTES);
    if (result.#stdout !== undefined) return result;
    // Now, and in slices, so that no use of a field holds up the event loop.
    result.#fields = await read<ResultFields>(result.#value, { struct: "Result" });
    if (result.outcome === "cancelled") signal?.throwIfAborted();
    return result;
  }

  /** Returns this result, or throws a RunError unless it is `ok`. */
  check(): this {
    if (this.ok) return this;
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

  /** Otherwise a log would show "[Getter]" for each field. */
  [inspect.custom](depth: number, options: InspectOptions): string {
    return depth < 0 ? "[Result]" : `Result ${inspect({ ...this }, { ...options, depth })}`;
  }

  #read(): ResultFields {
    this.#fields ??= fromJson<ResultFields>(JSON.parse(native.json(this.#value)), "Result", this.#value);
    return this.#fields;
  }
}

export async function toChanges(value: Value): Promise<Changes> {
  return new Changes(await read(value, { struct: "Changes" }), value);
}
