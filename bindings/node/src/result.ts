import { isUtf8 } from "node:buffer";
import { inspect } from "node:util";
import { Changes } from "./changes.js";
import * as checks from "./checks.js";
import { freezeFields, HiddenState, withBase64, withFields } from "./fields.js";
import { RESULT_FIELDS } from "./generated/readers.js";
import type { ResultFields } from "./generated/values.js";
import { native, type Value } from "./native.js";
import { done } from "./operation.js";
import type { Path } from "./types.js";
import { fromJson, read, toText } from "./value.js";

/** A result of up to this size is read in one go. */
const MOST_SMALL_BYTES = 16 << 10;

interface State {
  value: Value;
  /** Only a result that is ok goes without them, until one is used. */
  fields: ResultFields | undefined;
  stdout: string | undefined;
  stderr: string | undefined;
  changes: Changes | null;
}

const states = new HiddenState<State>();

function fieldsOf(state: State): ResultFields {
  const { value } = state;
  state.fields ??= freezeFields(fromJson<ResultFields>(JSON.parse(native.json(value)), "Result", value));
  return state.fields;
}

const GETTERS: Record<string, (state: State) => unknown> = {
  ok: (state) => state.fields?.ok ?? true,
  exitCode: (state) => (state.fields ? state.fields.exitCode : 0),
  stdout: (state) => (state.stdout ??= toText(fieldsOf(state).stdoutBytes)),
  stderr: (state) => (state.stderr ??= toText(fieldsOf(state).stderrBytes)),
  changes: (state) => {
    const { changes } = fieldsOf(state);
    state.changes ??= changes && new Changes(changes, state.value);
    return state.changes;
  },
};
for (const name of RESULT_FIELDS) GETTERS[name] ??= (state) => fieldsOf(state)[name];

/**
 * Each field is made at its first use, since making them all adds a fifth to a short call's time. They are
 * the instance's own, so that spreading it and `postMessage` copy them.
 */
const ACCESSORS: PropertyDescriptorMap = {};
for (const [name, getter] of Object.entries(GETTERS)) {
  ACCESSORS[name] = {
    enumerable: true,
    get(this: Result) {
      return getter(states.of(this));
    },
  };
}

const ShownResult = class Result {};
/** A result is always shown by the same copy, or a log would not notice a cycle. */
const shownResults = new WeakMap<Result, object>();

/** What happened in a call. */
export class Result extends withFields<Omit<ResultFields, "changes">>() {
  /** `stdoutBytes` as text, with U+FFFD for what is not UTF-8. */
  declare readonly stdout: string;
  declare readonly stderr: string;
  /** For a call with an overlay. */
  declare readonly changes: Changes | null;

  private constructor(state: State) {
    super();
    Object.defineProperties(this, ACCESSORS);
    states.attach(this, state);
  }

  /**
   * Rejects with the signal's reason if that cancelled the call.
   * @internal
   */
  static async from(value: Value | Promise<Value>, signal?: AbortSignal): Promise<Result> {
    const state: State = {
      value: value as Value,
      fields: undefined,
      stdout: undefined,
      stderr: undefined,
      changes: null,
    };
    const result = new Result(state); // While the program runs.
    state.value = await value;
    state.stdout = native.stdoutIfOkAndSmall(state.value, MOST_SMALL_BYTES);
    if (state.stdout !== undefined) return result;
    // Now, and in slices, so that no use of a field holds up the event loop.
    state.fields = freezeFields(await read<ResultFields>(state.value, { struct: "Result" }));
    if (result.outcome === "cancelled") signal?.throwIfAborted();
    return result;
  }

  /** Returns this result, or throws a RunError unless it is `ok`. */
  check(): this {
    if (this.ok) return this;
    try {
      native.resultCheck(states.of(this).value);
      return this;
    } catch (error) {
      // Not enumerable, or a log of the error would have all the output.
      throw Object.defineProperty(error, "result", { value: this });
    }
  }

  /** Short text for a model: the start and end of the output, the error, and what was refused or left out. */
  forModel(maxChars = 2000): string {
    const text = native.resultForModel(states.of(this).value, checks.count("maxChars", maxChars, 0));
    const bytes = Buffer.alloc(Number(native.json(text)));
    native.copyBytes(text, "", 0, bytes);
    native.release(text);
    return toText(bytes);
  }

  /** Writes `files` and `folders` under a folder of the host, all or none. It follows no link inside that. */
  async saveFiles(folder: Path, options: { overwrite?: boolean | undefined } = {}): Promise<void> {
    const overwrite = checks.flag("overwrite", checks.options(options, ["overwrite"]).overwrite);
    await done(native.resultSaveFiles(states.of(this).value, checks.path("folder", folder), overwrite));
  }

  /** The fields, with base64 for bytes. A stream has `stdoutBase64` or `stderrBase64` if its text is not exact. */
  toJSON(): unknown {
    const { stdoutBytes, stderrBytes, stdoutTail, stderrTail, ...others } = this;
    return withBase64({
      ...others,
      ...asText("stdout", stdoutBytes),
      ...asText("stderr", stderrBytes),
      ...asText("stdoutTail", stdoutTail),
      ...asText("stderrTail", stderrTail),
    });
  }

  /** Otherwise a log would show "[Getter]" for each field. */
  [inspect.custom](): object {
    const shown = shownResults.get(this) ?? new ShownResult();
    shownResults.set(this, shown);
    return Object.assign(shown, this);
  }
}

function asText(name: string, bytes: Buffer): Record<string, string | Buffer> {
  return { [name]: toText(bytes), ...(isUtf8(bytes) ? {} : { [`${name}Base64`]: bytes }) };
}
