import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Sandbox } from "libagentbox";

/** How long a test waits for what must happen. Only a test that fails waits this long. */
const PATIENCE = 60_000;

/** Prints once, and then outlasts any test. */
export const ENDLESS = ["sh", "-c", "echo begun; exec sleep 500"];

/** A sandbox that is closed after the test, or with none, after the file. */
export function open(test, policy, options) {
  const box = new Sandbox(policy, options);
  (test ? test.after.bind(test) : after)(() => box.close());
  return box;
}

export function folderWith(test, files = {}) {
  const folder = mkdtempSync(join(tmpdir(), "agentbox-test-"));
  test.after(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export async function eventually(condition) {
  const deadline = Date.now() + PATIENCE;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`it never happened: ${condition}`);
    await setTimeout(10);
  }
}

/** Runs a module in a new Node, and gives what it prints. It must exit by itself, with 0 and no warning. */
export async function printedBy(source, variables = {}) {
  const module = `import { Sandbox } from "libagentbox";\n${source}`;
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ["--input-type=module", "--eval", module],
    { cwd: import.meta.dirname, timeout: PATIENCE, env: { ...process.env, ...variables } },
  );
  if (stderr) throw new Error(stderr);
  return stdout;
}

/** The helper processes that this one has started and not yet reaped. */
export function childCount() {
  return readdirSync("/proc").filter((name) => {
    try {
      return (
        /^\d+$/.test(name) && readFileSync(`/proc/${name}/status`, "utf8").includes(`PPid:\t${process.pid}\n`)
      );
    } catch {
      return false; // It has ended.
    }
  }).length;
}

/** A promise, with the function that resolves it. */
export function deferred() {
  let resolve;
  const promise = new Promise((given) => {
    resolve = given;
  });
  return Object.assign(promise, { resolve });
}
