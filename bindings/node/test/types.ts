// scripts/lint type-checks this against the built package, as a user's code would be. It is never run.

import { type Policy, type Result, Sandbox } from "libagentbox";

const policy: Policy = {
  preset: "task",
  limits: { memory: "256MiB", timeout: 5, processes: "none", disk: null },
  network: { allow: ["a.test", { host: "b.test", methods: ["GET"] }] },
};
await using box = new Sandbox(policy, { auditLog: "log", secrets: { KEY: async ({ agent }) => agent } });
const result = await box.run("", { files: { a: new Uint8Array() }, env: process.env, compileTimeout: "1s" });
const fields: [string, boolean, number | null, Buffer | undefined] = [
  result.stdout,
  result.ok,
  result.exitCode,
  result.files.a,
];
const diff: string | undefined = await result.changes?.diff();
for await (const each of box.map([""])) each satisfies Result;
await using session = await box.session({ tools: { add: (a: number, b: number) => a + b } });
using mark = await session.checkpoint();
const text: string = await session.readFile("a", "utf8");
console.log(fields, diff, mark, text);

// @ts-expect-error: a policy has the keys of TOML
new Sandbox({ limits: { openFiles: 1 } });
// @ts-expect-error: there is no such outcome
result.outcome satisfies "killed";
// @ts-expect-error: an overlay is given when a session is opened
session.run("", { overlay: "." });
// @ts-expect-error: this map may yield errors
for await (const each of box.map([""], { returnErrors: true })) each satisfies Result;
