// Adapts the callbacks of a sandbox's or session's options to the text that the C API's handlers exchange.

import * as checks from "./checks.js";
import type { Handler } from "./native.js";
import type { HandlerMaker } from "./request.js";
import type { OutputCallback, ReviewCallback, SecretCallback, Tool, ViolationCallback } from "./types.js";
import { fromJson } from "./value.js";

const MAKERS: Record<string, (callback: never) => Handler> = {
  on_warning: (callback: OutputCallback) => callback,
  on_violation: (callback: ViolationCallback) => (question) =>
    callback(fromJson(JSON.parse(question), "Violation")),
  secrets: (callback: SecretCallback) => async (question) => {
    const secret = await callback(fromJson(JSON.parse(question), "SecretRequest"));
    // The message must not show what may be the secret.
    if (typeof secret !== "string")
      throw new TypeError(`its function must give a string, not ${typeof secret}`);
    return secret;
  },
  review: (callback: ReviewCallback) => async (question) => {
    const { scan, agent_version: agentVersion, ...job } = JSON.parse(question);
    const isApproved = await callback({ ...job, agentVersion, scan: fromJson(scan, "ScanReport") });
    return typeof isApproved === "boolean"
      ? isApproved
      : checks.refuse("its answer", "true or false", isApproved);
  },
  tools: (tool: Tool) => async (question) => {
    const { args, kwargs } = JSON.parse(question);
    return checks.json(
      "its result",
      await tool(...args, ...(Object.keys(kwargs).length > 0 ? [kwargs] : [])),
    );
  },
};

export const makeHandler: HandlerMaker = (key, callback) => {
  const make = MAKERS[key];
  if (!make) throw new Error(`there is no handler for ${key}`);
  return make(callback);
};
