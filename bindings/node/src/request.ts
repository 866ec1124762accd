// Turns options into requests of the C API, by the layouts of the schema.

import { isMap } from "node:util/types";
import * as checks from "./checks.js";
import { STRUCTS } from "./generated/layouts.js";
import type { Handler, Request } from "./native.js";
import type { Field, Layout } from "./types.js";

/** Makes the handler for a function of the caller's. `key` is its field. With none, the field asks for events. */
export type HandlerMaker = (key: string, callback: never) => Handler;

const FIELDS = new Map(
  Object.entries(STRUCTS).map(([struct, fields]) => [
    struct,
    new Map((fields as Field[]).map((field) => [field.name, field])),
  ]),
);

class RequestWriter {
  readonly request: Request = [undefined];
  readonly #makeHandler: HandlerMaker | undefined;

  constructor(makeHandler: HandlerMaker | undefined) {
    this.#makeHandler = makeHandler;
  }

  /** Returns the field's JSON, or undefined if it has become a setting. `place` is its name for errors. */
  write(given: unknown, layout: Layout, path: string, place: string): unknown {
    if (layout === "path") return checks.path(place, given);
    if (layout === "bytes") return void this.request.push(path, checks.data(place, given));
    if (layout === "callback") return this.#writeCallback(given, path, place);
    if (typeof layout === "string") return given;
    if ("struct" in layout) return this.#writeStruct(given, layout.struct, place);
    if ("map" in layout) return this.#writeEntries(given, layout.map, path, place);
    const items = layout.list === "path" && !Array.isArray(given) ? [given] : given;
    if (!Array.isArray(items)) checks.refuse(place, "an array", given);
    return items.map((item) => this.write(item, layout.list, path, place));
  }

  #writeCallback(given: unknown, path: string, place: string): true | undefined {
    if (typeof given !== "function") checks.refuse(place, "a function", given);
    if (!this.#makeHandler) return true;
    this.request.push(path, this.#makeHandler(path.split("/")[0] ?? "", given as never));
    return undefined;
  }

  #writeStruct(given: unknown, struct: string, place: string): unknown {
    if (struct === "Terminal" && typeof given === "boolean") return given;
    if (struct === "AuditLog" && !checks.isRecord(given)) return { path: checks.path(place, given) };
    if (!checks.isRecord(given)) checks.refuse(place, "an object", given);
    const fields = FIELDS.get(struct) ?? new Map<string, Field>();
    const written: Record<string, unknown> = {};
    for (const name of Object.keys(given)) {
      const field = fields.get(name) ?? checks.unknownOption(name, [...fields.keys()]);
      const value = given[name] == null ? undefined : this.write(given[name], field.layout, field.key, name);
      if (value !== undefined) written[field.key] = value;
    }
    return written;
  }

  #writeEntries(given: unknown, layout: Layout, path: string, place: string): unknown {
    const entries = isMap(given) ? [...given] : checks.isRecord(given) ? Object.entries(given) : undefined;
    if (!entries) checks.refuse(place, "an object or a Map", given);
    return Object.fromEntries(
      entries
        .filter(([, value]) => value !== undefined)
        .map(([key, value]) => {
          const name = checks.text(place, key);
          return [name, this.write(value, layout, `${path}/${name}`, `${place}[${JSON.stringify(name)}]`)];
        }),
    );
  }
}

export function toRequest(struct: keyof typeof STRUCTS, given: unknown, makeHandler?: HandlerMaker): Request {
  const writer = new RequestWriter(makeHandler);
  const fields = writer.write(given, { struct }, "", "options") as object;
  if (Object.keys(fields).length > 0) writer.request[0] = checks.json("options", fields);
  return writer.request;
}
