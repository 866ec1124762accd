import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

const MANUAL = new URL("../../../../docs/reference/node-integrations.md", import.meta.url);
const BUGGY_SOURCE = "def mean(values):\n    return sum(values) / 2\n";

export const ALL_BYTES = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
export const ODD_NAMES = [
  "-delete",
  "a b:1:c",
  'it\'s "so"',
  "$(touch ran)`touch ran`",
  "line\nbreak",
  "é☃*",
];
export const RUN_TESTS =
  'python3 -B -c \'from stats import mean; assert mean([1, 2, 3]) == 2; print("pass" + "ed")\'';
/** Text like "hush-1234" is masked. The command writes some, without having it in its own source. */
export const MASKING = { data_loss: { patterns: ["hush-[0-9]{4}"], redact: true } };
export const WRITE_MASKED = "printf 'name\\nhush-%s\\n' 1234 > masked.txt";
/** Long enough that a busy machine gets from one step to the next. */
export const SOON_IDLE = { limits: { session_idle: "1s" } };

export function temporaryFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "agentbox-test-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function closing(t, resource) {
  t.after(() => resource.close());
  return resource;
}

export async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 3000, "the condition never held");
    await setTimeout(20);
  }
}

export async function isRunning(session, commandLine) {
  const { stdout } = await session.exec(["sh", "-c", "cat /proc/[0-9]*/cmdline"]);
  return stdout.replaceAll("\0", " ").includes(commandLine);
}

/** Runs the manual's example on a project with a bug, and checks that it prints the fix and applies nothing. */
export async function checkExample(t, heading, model) {
  const section = readFileSync(MANUAL, "utf8").split(`\n## ${heading}\n`)[1];
  const source = /```js\n(.*?)```/s
    .exec(section)[1]
    .replace(/ from "(.*)";/g, (_, name) => ` from "${import.meta.resolve(name)}";`);
  const folder = temporaryFolder(t);
  mkdirSync(join(folder, "project"));
  writeFileSync(join(folder, "project/stats.py"), BUGGY_SOURCE);
  const printed = [];
  globalThis.example = { model, console: { log: (text) => printed.push(text) } };
  const before = process.cwd();
  process.chdir(folder);
  try {
    await import(
      `data:text/javascript,${encodeURIComponent(`const { model, console } = example;\n${source}`)}`
    );
  } finally {
    process.chdir(before);
  }
  assert.match(printed.join(""), /^-.* \/ 2\n\+.* \/ len\(values\)$/m);
  assert.equal(readFileSync(join(folder, "project/stats.py"), "utf8"), BUGGY_SOURCE);
}
