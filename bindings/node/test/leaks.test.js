import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { childCount, collect, open } from "./support.js";

const CALLS = Number(process.env.AGENTBOX_TEST_CALLS ?? 300);
const COUNTS = ["descriptors", "threads", "children"];

async function holdings() {
  // Each round lets finalizers free more.
  for (let round = 0; round < 4; round++) {
    globalThis.gc();
    await setTimeout(100);
  }
  // Only this kind of collection gives back the room that V8 has added for young objects.
  globalThis.gc({ type: "major", execution: "sync", flavor: "last-resort" });
  await setTimeout(100);
  const { heapUsed, external } = process.memoryUsage();
  const anonymous = Number(/RssAnon:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]) * 1024;
  const [descriptors, threads] = ["fd", "task"].map((name) => readdirSync(`/proc/self/${name}`).length);
  return { heapUsed, external, anonymous, descriptors, threads, children: childCount() };
}

async function growthOver(work) {
  const before = await holdings();
  await work();
  let after = await holdings();
  // On a busy machine, the last cells and threads take longer to go.
  for (let tries = 0; tries < 20 && COUNTS.some((name) => after[name] > before[name]); tries++)
    after = await holdings();
  return Object.fromEntries(Object.keys(before).map((name) => [name, after[name] - before[name]]));
}

/** One call, and now and then something else that takes a handle. */
async function call(box, number, signal) {
  const source = "n = input(); print(n, end=''); open('out', 'w').write(n * 4000)";
  const job = { source, input: String(number), signal };
  if (number % 10 === 1) await box.start(job)[Symbol.asyncDispose]();
  if (number % 10 === 2) await assert.rejects(box.run("", { language: "none" }));
  if (number % 50 === 3) box.start(job);
  if (number % 100 === 4) {
    const session = await box.session({ tools: { ask: () => 42 }, onViolation() {} });
    await session.rollback(await session.checkpoint());
    assert.equal((await session.run("ask()")).value, "42");
    await session.close();
  }
  const ways = [
    () => box.run(source, { input: job.input, signal }),
    async () => (await collect(box.map([job], { signal })))[0],
    async () => {
      const started = box.start(job);
      await collect(started);
      return started.wait();
    },
  ];
  const result = await ways[number % 3]();
  assert.deepEqual([result.stdout, result.files.out.length], [job.input, job.input.length * 4000]);
  return result;
}

test(`${CALLS} calls leak nothing`, async (t) => {
  // With no spare cells, what is held does not depend on the pace of the calls.
  const box = open(t, {}, { spareCells: 0 });
  const { signal } = new AbortController();
  const calls = async (count, kept) => {
    for (let number = 0; number < count; number++) {
      const result = await call(box, number, signal);
      kept?.push(result);
    }
  };
  await box.exec(["true"]); // A sandbox builds one cell ahead all the same, which only a command uses.
  await calls(CALLS / 3);
  const growth = await growthOver(() => calls(CALLS));
  t.diagnostic(JSON.stringify(growth));
  assert.deepEqual(
    COUNTS.filter((name) => growth[name] > 0),
    [],
  );
  // Compiled code is in the heap, and the allocator keeps pages. One result holds 30 KB in each of the two.
  assert.ok(
    growth.heapUsed < 1e6 && growth.external < 1e5 && growth.anonymous < 10e6,
    JSON.stringify(growth),
  );

  const kept = [];
  assert.ok((await growthOver(() => calls(30, kept))).external > 1e5 && kept.length === 30);
});
