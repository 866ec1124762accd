// How the package lives in its process: the event loop, the thread pool, workers and exit.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { Sandbox } from "libagentbox";
import { childCount, deferred, ENDLESS, eventually, folderWith, open, printedBy } from "./support.js";

function startWorker(source) {
  const module = `
    import { parentPort } from "node:worker_threads";
    import { Sandbox } from ${JSON.stringify(import.meta.resolve("libagentbox"))};
    ${source}`;
  return new Worker(new URL(`data:text/javascript,${encodeURIComponent(module)}`), { execArgv: [] });
}

test("the process exits with a sandbox, a session and a background process left open", async () => {
  const source = `
    const box = new Sandbox({}, { onViolation() {} });
    const session = await box.session({ tools: { a() {} } });
    session.spawn(["sleep", "500"]);
    new Sandbox();
    console.log((await session.run("6 * 7")).value);`;
  assert.equal(await printedBy(source), "42\n");
});

test("a map keeps the process alive only while its reader waits", async () => {
  const source = `
    async function* jobs() {
      yield { argv: ["sleep", "0.2"] };
      yield { argv: ["sleep", "500"], timeout: "10min" };
      await new Promise(() => {});
    }
    console.log((await new Sandbox().map(jobs(), { parallel: 2 }).next()).value.ok);
    for await (const _ of new Sandbox().map(jobs(), { parallel: 2 })) break;
    console.log("left");`;
  assert.equal(await printedBy(source), "true\nleft\n");
});

test("the process stays alive for a promise, and process.exit does not wait", async () => {
  assert.equal(
    await printedBy('new Sandbox().exec(["sleep", "0.2"]).then((r) => console.log(r.ok))'),
    "true\n",
  );
  const exiting = `await new Sandbox().exec(${JSON.stringify(ENDLESS)}, { onStdout: () => process.exit(0) })`;
  assert.equal(await printedBy(exiting), "");
});

test("nothing needs Node's thread pool", async (t) => {
  const folder = folderWith(t, { a: "" });
  const source = `
    import { execFileSync } from "node:child_process";
    import { open, stat } from "node:fs/promises";
    import { openSync } from "node:fs";
    const folder = ${JSON.stringify(folder)};
    execFileSync("mkfifo", [folder + "/pipe"]);
    const blocked = open(folder + "/pipe");
    let isPoolFree = false;
    stat("/").then(() => { isPoolFree = true; });
    const box = new Sandbox({}, { auditLog: folder + "/log" });
    const session = await box.session();
    await session.writeFile("a", "x");
    const seen = [await session.readFile("a", "utf8"), (await box.grade("x = 1", "assert x")).passed];
    console.log(...seen, (await box.run("")).ok, isPoolFree);
    openSync(folder + "/pipe", "w");
    await (await blocked).close();`;
  assert.equal(await printedBy(source, { UV_THREADPOOL_SIZE: "1" }), "x true true false\n");
});

test("running calls take no threads", async (t) => {
  const threads = () => readdirSync("/proc/self/task").length;
  const box = await open(t).ready();
  const before = threads();
  const calls = Array.from({ length: 50 }, () => box.start({ argv: ENDLESS }));
  for (const call of calls) await call[Symbol.asyncIterator]().next();
  assert.ok(threads() <= before);
});

test("timers fire while a program floods its output", async (t) => {
  const call = open(t).start({ argv: ["yes"], timeout: "10min" });
  for await (const _ of call) setTimeout(() => call.cancel(), 20);
  assert.equal((await call.wait()).outcome, "cancelled");
});

test("each worker thread has sandboxes of its own", async () => {
  const workers = [1, 2, 3].map((number) =>
    startWorker(`
      const session = await new Sandbox().session({ tools: { own: () => ${number} } });
      parentPort.postMessage((await session.run("own()")).value);`),
  );
  const [values, exits] = ["message", "exit"].map((event) =>
    Promise.all(workers.map((each) => once(each, event))),
  );
  assert.deepEqual(
    [(await values).flat(), (await exits).flat()],
    [
      ["1", "2", "3"],
      [0, 0, 0],
    ],
  );
  await eventually(() => childCount() === 0);
});

test("a worker that is terminated at any point takes its helpers with it", async () => {
  const source = `
    parentPort.postMessage("");
    const box = new Sandbox({ secrets: { KEY: { file: true } } }, {
      secrets: { KEY: ({ task }) => (task ? new Promise(() => {}) : "a-long-secret-value") },
    });
    box.run("", { task: "hangs" });
    box.grade("x = 1", "assert x", { task: "hangs" });
    box.exec(["yes"], { onStdout() {} });
    const session = await box.session({ tools: { quick() {}, hang: () => new Promise(() => {}) } });
    session.run("for _ in range(100): quick()\\nhang()");
    await session.checkpoint();`;
  for (const delay of [0, 2, 10, 30, 60, 100, 200, 400]) {
    const worker = startWorker(source);
    await once(worker, "message");
    await new Promise((resolve) => setTimeout(resolve, delay));
    assert.equal(await worker.terminate(), 1);
  }
  await eventually(() => childCount() === 0);
});

test("what nothing refers to is closed, and what is in use is not", async (t) => {
  const single = open(t, {}, { maxCells: 1 });
  await (async () => void (await single.session()))();
  const next = deferred();
  single.run("").then(next.resolve);
  const held = new Sandbox().session().then((session) => session.exec(["sleep", "0.5"]));
  const collecting = setInterval(globalThis.gc, 20);
  t.after(() => clearInterval(collecting));
  assert.deepEqual([(await next).ok, (await held).ok], [true, true]);
  await single.close();
  await eventually(() => childCount() === 0);
});
