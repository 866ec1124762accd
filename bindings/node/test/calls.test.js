import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { loadPolicy, PolicyError, RunError, Sandbox, version } from "libagentbox";
import { deferred, ENDLESS, folderWith, open } from "./support.js";

const box = open(null, { limits: { memory: "256MiB" } });

test("a call gives its output and outcome", async () => {
  const result = await box.run("print(6 * 7)");
  assert.deepEqual(
    [result.stdout, result.ok, result.exitCode, result.enforced.warm],
    ["42\n", true, 0, true],
  );
  assert.equal(result.check(), result);
  assert.equal(box.policy.limits.memory, 256 << 20);
  assert.equal(version, JSON.parse(readFileSync(new URL("../package.json", import.meta.url))).version);
});

test("a program that fails is a result, which check and forModel describe", async () => {
  const result = await box.run("open('/etc/motd', 'w')");
  assert.deepEqual([result.ok, result.exitCode, result.violations[0].target], [false, 1, "/etc/motd"]);
  assert.ok(result.forModel().includes(result.violations[0].hint));
  assert.throws(
    () => result.check(),
    (error) => error instanceof RunError && error.result === result,
  );
});

test("bytes cross exactly, however large", async (t) => {
  const bytes = Buffer.alloc((9 << 20) + 1, Buffer.from([0, 255, 10, 13, 200, 1, 7]));
  const view = new Uint8Array(bytes.buffer, 3, 4);
  const result = await box.exec(["sh", "-c", "cat; cp a/in out"], {
    input: view,
    files: new Map([["a/in", bytes]]),
  });
  assert.deepEqual([...result.stdoutBytes], [...view]);
  assert.equal(result.stdout, "\r\ufffd\x01\x07");
  assert.ok(result.files.out.equals(bytes));
  const folder = folderWith(t);
  await result.saveFiles(pathToFileURL(folder));
  assert.ok(readFileSync(`${folder}/out`).equals(bytes));
  await assert.rejects(result.saveFiles(folderWith(t, { out: "other" })), PolicyError);
  await result.saveFiles(folderWith(t, { out: "other" }), { overwrite: true });
});

test("a file's name is only a name", async () => {
  const names = ["__proto__", "toString", "a_b", "0", "é/~1", 'q"\\'];
  const source = "import os, sys\nos.mkdir('é')\nfor name in sys.argv[1:]: open(name, 'w').write(name)";
  const { files } = await box.run(source, { args: names });
  assert.deepEqual(Object.keys(files).sort(), names.toSorted());
  for (const name of names) assert.equal(files[name].toString(), name);
  assert.equal(files.constructor, undefined);
  const sent = await box.exec(["cat", "__proto__"], { files: JSON.parse('{"__proto__": "x"}') });
  assert.equal(sent.stdout, "x");
});

test("a long stream is text too", async (t) => {
  const result = await open(t, { limits: { output: "8MiB" } }).run("print('é' * 2_000_000)");
  assert.ok({ ...result }.stdout === `${"é".repeat(2_000_000)}\n`);
});

test("thousands of files come back", async () => {
  const { files } = await box.run("for i in range(3000): open(str(i), 'w').write(str(i))");
  assert.equal(Object.keys(files).length, 3000);
  for (const [name, bytes] of Object.entries(files)) assert.equal(bytes.toString(), name);
});

test("options reach the call", async (t) => {
  const folder = folderWith(t, { a: "from the host" });
  const options = {
    read: `${folder}:/in`,
    env: { A: "b", UNSET: undefined },
    cwd: "/in",
    timeout: undefined,
  };
  assert.equal((await box.exec(["sh", "-c", "cat a; echo $A"], options)).stdout, "from the hostb\n");
  assert.equal((await box.exec(ENDLESS, { timeout: "100ms" })).outcome, "timeout");
  assert.equal((await box.run("print(1.0000001)", { expected: "1.0", compare: "numbers" })).passed, true);
  assert.equal((await box.exec(["stty", "size"], { terminal: { rows: 5, columns: 9 } })).stdout, "5 9\r\n");
});

test("a mistake is a PolicyError that names it", async () => {
  const refused = (promise, message) => assert.rejects(promise, { name: "PolicyError", message });
  await refused(
    box.run("", { compile_timeout: 1 }),
    /unknown option "compile_timeout"; did you mean "compileTimeout"/,
  );
  await refused(box.run(undefined), /source: expected a string or a Uint8Array, not undefined/);
  await refused(box.run("", "bash"), /options: expected an object/);
  await refused(box.exec("ls -l"), /argv: expected an array/);
  await refused(box.run("", { timeout: Number.NaN }), /timeout: expected what JSON can hold, not NaN/);
  await refused(box.run("", { timeout: Number.POSITIVE_INFINITY }), /timeout: .* "none" for no limit/);
  await refused(box.run("", { files: { a: 1 } }), /files\["a"\]: expected a string/);
  await refused(box.run("", { files: { "a\0b": "" } }), /zero byte/);
  await refused(box.run("", { language: "pyton" }), /did you mean "python"/);
  await refused(box.run("", { signal: new AbortController() }), /signal: expected an AbortSignal/);
  await refused(box.run("", { keepInputOpen: true }), /unknown option/);
  await refused(box.start({ source: undefined }).wait(), /a job needs "source" or "argv"/);
  await refused(new Sandbox({}, { maxCells: 0 }).ready(), /^maxCells: give at least 1/);
});

test("a mistake in a policy is thrown at once, and never lifts a limit", () => {
  assert.throws(() => new Sandbox({ limits: { memroy: 1 } }), /did you mean "memory"/);
  for (const memory of [Number.NaN, Number.POSITIVE_INFINITY, () => 1, 1n, new Set()]) {
    assert.throws(() => new Sandbox({ limits: { memory } }), PolicyError);
  }
  assert.throws(() => new Sandbox(loadPolicy("/dev/null")), /await it first/);
});

test("a policy can be loaded from TOML", async (t) => {
  const folder = folderWith(t, { "policy.toml": '[filesystem]\nread = ["data:/data"]', "data/a": "x" });
  assert.equal(
    (await open(t, await loadPolicy(`${folder}/policy.toml`)).exec(["cat", "/data/a"])).stdout,
    "x",
  );
  await assert.rejects(loadPolicy(`${folder}/polcy.toml`), /policy\.toml/);
});

test("a sandbox that cannot open rejects each use, and closes quietly", async () => {
  const broken = new Sandbox({}, { preload: ["no_such_module"] });
  const isReason = /no_such_module/;
  await assert.rejects(broken.ready(), isReason);
  await assert.rejects(broken.run(""), isReason);
  await assert.rejects(broken.start({ source: "" }).wait(), isReason);
  await broken.close();
});

test("aborting kills the program, and rejects with the reason", async (t) => {
  const single = open(t, {}, { maxCells: 1 });
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning));
  const abort = new AbortController();
  const reason = new Error("enough");
  const options = { signal: abort.signal, onStdout: () => abort.abort(reason) };
  const calls = Array.from({ length: 30 }, () => single.exec(ENDLESS, options));
  await Promise.all(calls.map((call) => assert.rejects(call, reason)));
  await assert.rejects(single.run("", { signal: abort.signal }), reason);
  assert.ok((await single.run("")).ok);
  assert.deepEqual(warnings, []);
});

test("closing cancels the calls under way, and refuses later ones", async () => {
  const closing = new Sandbox();
  const begun = deferred();
  const call = closing.exec(ENDLESS, { onStdout: begun.resolve });
  await begun;
  await Promise.all([closing[Symbol.asyncDispose](), closing.close()]);
  assert.equal((await call).outcome, "cancelled");
  await assert.rejects(closing.run(""), /is closed/);
});

test("an overlay's changes can be shown and applied", async (t) => {
  const folder = folderWith(t, { a: "old\n", gone: "" });
  const source = "echo new >a; rm gone; printf '\\0\\1' >binary";
  const { changes } = await box.run(source, { language: "bash", overlay: folder });
  assert.deepEqual([changes.added, changes.modified, changes.deleted], [["binary"], ["a"], ["gone"]]);
  assert.equal(changes.files[0].after.data.toString(), "new\n");
  assert.match(await changes.diff(), /-old\n\+new\n[\s\S]*GIT binary patch/);
  assert.doesNotMatch(await changes.diff({ binary: false }), /GIT binary patch/);
  assert.equal(readFileSync(`${folder}/a`, "utf8"), "old\n");
  assert.deepEqual(Object.keys(await changes.apply({ leave: ["gone"] })), ["gone"]);
  assert.equal(readFileSync(`${folder}/a`, "utf8"), "new\n");
});

test("an answer is graded against source or a data set's row", async () => {
  const right = await box.grade("def f(): return 1", "assert f() == 1");
  assert.deepEqual([right.passed, right.score, right.isolated], [true, 1, true]);
  const half = await box.grade("echo 1", { inputs: ["", ""], outputs: ["1", "2"] }, { language: "bash" });
  assert.deepEqual(
    half.cases.map((each) => each.verdict),
    ["passed", "wrong_answer"],
  );
  await assert.rejects(box.grade("", {}), PolicyError);
  const endless = box.grade("while True: pass", "assert f()", {
    signal: AbortSignal.timeout(50),
    timeout: 60,
  });
  await assert.rejects(endless, { name: "TimeoutError" });
});
