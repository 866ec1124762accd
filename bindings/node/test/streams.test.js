import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { collect, deferred, ENDLESS, eventually, open } from "./support.js";

const box = open();

test("output is iterated as it arrives, and a later loop goes on", async () => {
  const call = box.start({ argv: ["sh", "-c", "echo a; read x; echo $x >&2"], keepInputOpen: true });
  for await (const { stream, text } of call) {
    assert.deepEqual([stream, text], ["stdout", "a\n"]);
    break;
  }
  await call.write("b\n");
  assert.deepEqual(await collect(call), [{ stream: "stderr", bytes: Buffer.from("b\n"), text: "b\n" }]);
  assert.equal((await call.wait()).stdout, "a\n");
  assert.equal(await call.wait(), await call.wait());
});

test("a character that is split stays whole, and a broken last one is marked", async () => {
  const source = "import os\nos.write(1, b'\\xc3')\ninput()\nos.write(1, b'\\xa9\\xc3')";
  const call = box.start({ source, keepInputOpen: true });
  let text = "";
  for await (const output of call) {
    text += output.text;
    await call.write("\n");
  }
  assert.equal(text, "é\ufffd");
});

test("a slow loop gets all of a large output while another part waits for the result", async () => {
  const call = box.start({ argv: ["head", "-c", "40000000", "/dev/zero"] });
  const result = call.wait();
  let size = 0;
  for await (const { bytes } of call) {
    if (size === 0) await setTimeout(300);
    size += bytes.length;
  }
  assert.deepEqual([size, (await result).ok, (await result).truncated], [40_000_000, true, true]);
});

test("writes keep their order and wait for room, without a reader", async () => {
  const call = box.start({ argv: ["sha256sum"], keepInputOpen: true });
  const parts = ["a", "b", "c"].map((letter) => letter.repeat(3 << 20));
  await Promise.all([...parts.map((part) => call.write(part)), call.closeInput()]);
  assert.ok((await call.wait()).stdout.startsWith(createHash("sha256").update(parts.join("")).digest("hex")));
});

test("a write to a program that never reads ends with the program", async () => {
  const call = box.start({ argv: ["sleep", "500"], keepInputOpen: true, timeout: "200ms" });
  await call.write(Buffer.alloc(8 << 20));
  assert.equal((await call.wait()).outcome, "timeout");
  await assert.rejects(box.start({ argv: ENDLESS }).write("a"), /start it with keepInputOpen/);
});

test("a call can be signalled, cancelled from its own loop, and disposed of", async () => {
  const [signalled, cancelled, disposed] = [0, 1, 2].map(() => box.start({ argv: ENDLESS }));
  for await (const _ of signalled) await signalled.signal("SIGTERM");
  assert.equal((await signalled.wait()).signal, 15);
  await assert.rejects(signalled.signal("SIGNONE"), /signal: expected/);
  for await (const _ of cancelled) {
    cancelled.cancel();
    assert.equal((await cancelled.wait()).outcome, "cancelled");
  }
  await disposed[Symbol.asyncDispose]();
  assert.equal((await disposed.wait()).outcome, "cancelled");
});

test("a terminal can be resized", async () => {
  const argv = ["sh", "-c", 'echo; until [ "$(stty size)" = "7 11" ]; do sleep 0.01; done'];
  const call = box.start({ argv, terminal: true });
  for await (const _ of call) await call.resize(7, 11);
  assert.ok((await call.wait()).ok);
});

test("the loop of a call that is refused or aborted throws", async () => {
  await assert.rejects(collect(box.start({ source: "", language: "none" })), { name: "PolicyError" });
  await assert.rejects(collect(box.start({ argv: ENDLESS, signal: AbortSignal.timeout(50) })), {
    name: "TimeoutError",
  });
});

test("callbacks run while the program does, even if nobody waits", async () => {
  const [violation, output] = [deferred(), deferred()];
  const argv = ["sh", "-c", "touch /usr/x; exec sleep 500"];
  const call = box.start({ argv, onViolation: violation.resolve, onStderr: output.resolve });
  assert.equal((await violation).target, "/usr/x");
  assert.match(await output, /^touch/);
  call.cancel();
  assert.equal((await call.wait()).outcome, "cancelled");
});

test("a callback's error kills the program and rejects its call", async () => {
  const error = new Error("from the callback");
  await assert.rejects(box.exec(ENDLESS, { onStdout: () => Promise.reject(error) }), error);
});

test("the failure of a call that nobody waits for is a warning", async () => {
  const fail = () => {
    throw new Error("from the callback");
  };
  for (const [job, detail] of [
    [{ source: "", language: "none" }, /unknown language/],
    [{ argv: ENDLESS, onStdout: fail }, /from the callback/],
  ]) {
    const warnings = [];
    process.once("warning", (warning) => warnings.push(warning));
    box.start(job);
    await eventually(() => warnings.length > 0);
    assert.match(warnings[0].detail, detail);
  }
});

test("output that came before the loop began is kept for it", async () => {
  const call = box.start({ argv: ["sh", "-c", "echo a; sleep 0.1; echo b"] });
  await setTimeout(300);
  const result = call.wait();
  assert.equal((await collect(call)).map((output) => output.text).join(""), (await result).stdout);
});

test("map yields in order, and gives its options to each job that lacks them", async () => {
  const jobs = ["sleep 0.2; echo $A", { source: "echo $A", env: { A: "own" } }, { argv: ["echo", "argv"] }];
  const results = await collect(box.map(jobs, { language: "bash", env: { A: "shared" } }));
  assert.deepEqual(
    results.map((result) => result.stdout),
    ["shared\n", "own\n", "argv\n"],
  );
  assert.deepEqual(await collect(box.map([])), []);
  await assert.rejects(collect(box.map("print(1)")), /jobs: expected/);
});

test("map takes a bounded number of jobs ahead, and leaving it cancels them", async (t) => {
  const single = open(t, {}, { maxCells: 1 });
  let [taken, isClosed] = [0, false];
  function* jobs() {
    try {
      while (true) yield taken++ === 0 ? "" : { argv: ENDLESS };
    } finally {
      isClosed = true;
    }
  }
  for await (const _ of single.map(jobs(), { parallel: 1 })) break;
  assert.ok(taken <= 6 && isClosed);
  assert.ok((await single.run("")).ok);
});

test("map yields a result while its source waits for the next job", async () => {
  const answered = deferred();
  async function* jobs() {
    yield "print(1)";
    yield `print(${await answered} + 1)`;
  }
  let last;
  for await (last of box.map(jobs())) answered.resolve(last.stdout.trim());
  assert.equal(last.stdout, "2\n");
});

test("map throws a job's error in its place, or yields it on request", async () => {
  const jobs = ["print(1)", { source: "", language: "none" }, "print(3)"];
  const seen = [];
  await assert.rejects(async () => {
    for await (const result of box.map(jobs)) seen.push(result.stdout);
  }, /language/);
  assert.deepEqual(seen, ["1\n"]);
  const all = await collect(box.map(jobs, { returnErrors: true }));
  assert.deepEqual(
    all.map((each) => each.stdout ?? each.name),
    ["1\n", "PolicyError", "3\n"],
  );
  const aborted = box.map([{ argv: ENDLESS }], { signal: AbortSignal.timeout(50) });
  await assert.rejects(collect(aborted), { name: "TimeoutError" });
});
