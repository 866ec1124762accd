import { freezeFields, HiddenState, withBase64, withFields } from "./fields.js";
import type { ApplyOptions, DiffOptions } from "./generated/requests.js";
import type { Change, ChangesFields } from "./generated/values.js";
import { native, type Value } from "./native.js";
import { finished } from "./operation.js";
import { toRequest } from "./request.js";
import { read, take, toText } from "./value.js";

const values = new HiddenState<Value>();

/** How an overlay differs from the host's folder. It outlives the cell. */
export class Changes extends withFields<ChangesFields>() {
  /** The paths of `files` that are new. */
  readonly added: readonly string[];
  readonly modified: readonly string[];
  readonly deleted: readonly string[];

  /** @internal */
  constructor(fields: ChangesFields, value: Value) {
    super();
    const pathsOf = (kind: Change["kind"]) =>
      fields.files.filter((change) => change.kind === kind).map((change) => change.path);
    this.added = pathsOf("added");
    this.modified = pathsOf("modified");
    this.deleted = pathsOf("deleted");
    values.attach(this, value);
    Object.freeze(freezeFields(Object.assign(this, fields)));
  }

  /** A diff in git's format. The code's bytes are not escaped. */
  async diff(options: DiffOptions = {}): Promise<string> {
    const operation = native.changesDiff(values.of(this), toRequest("DiffOptions", options));
    return toText(await take(await finished(operation), "bytes"));
  }

  /**
   * Writes the changes to the host's folder, all or none. Gives the names that it skipped, each with the reason.
   * Rejects with a PolicyError if one of the host's files has changed meanwhile.
   */
  async apply(options: ApplyOptions = {}): Promise<Record<string, string>> {
    const operation = native.changesApply(values.of(this), toRequest("ApplyOptions", options));
    return take(await finished(operation), { map: "plain" });
  }

  /** The fields, with base64 for bytes. */
  toJSON(): unknown {
    return withBase64(this);
  }
}

export async function toChanges(value: Value): Promise<Changes> {
  return new Changes(await read(value, { struct: "Changes" }), value);
}
