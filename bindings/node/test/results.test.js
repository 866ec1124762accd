// A result as data: copied, logged, stored as JSON, or kept behind a Proxy.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";
import { folderWith, open } from "./support.js";

const box = open(null);

const changesOf = async (folder) =>
  (await box.exec(["sh", "-c", "echo new >a; echo >b"], { overlay: folder })).changes;

test("a result is the same whichever field is read first, and copies and logs show them all", async () => {
  const source = String.raw`
import sys
sys.stdout.buffer.write(b"\xef\xbb\xbf\xc3\xa9\0\xff\xe2\x82"); sys.stderr.write("e"); open("f", "w").write("x" * SIZE)
sys.exit(CODE)`;
  for (const [size, code] of [
    [1, 0],
    [1, 3],
    [100_000, 0],
  ]) {
    const run = () => box.run(source.replace("SIZE", size).replace("CODE", code));
    const expected = [code === 0, code, "\ufeff\xe9\0\ufffd\ufffd", "e", size];
    const main = ({ ok, exitCode, stdout, stderr, files }) => [ok, exitCode, stdout, stderr, files.f.length];
    const result = await run();
    assert.deepEqual([main(result), main(result)], [expected, expected]);
    assert.equal(result.stdoutBytes.toString(), result.stdout);
    assert.equal(result.files, result.files);
    assert.deepEqual(main({ ...(await run()) }), expected);
    assert.deepEqual(main(structuredClone(await run())), expected);
    assert.equal(JSON.parse(JSON.stringify(await run())).summary, `exited with ${code}`);
    assert.match(inspect(await run()), new RegExp(`^Result {.* exitCode: ${code},.* stderr: 'e'`, "s"));
  }
});

/** Wraps each object within too, as stores of reactive state do. */
function watched(target) {
  return new Proxy(target, {
    get(_, key, receiver) {
      const value = Reflect.get(target, key, receiver);
      const isPlain = Object.prototype.toString.call(value) === "[object Object]";
      return isPlain && Object.isExtensible(value) ? watched(value) : value;
    },
  });
}

test("a result and its changes work behind a Proxy, and frozen", async (t) => {
  for (const wrap of [watched, Object.freeze]) {
    const result = wrap(await box.run("print(1); open('f', 'w')"));
    assert.deepEqual([result.stdout, result.enforced.warm, result.check()], ["1\n", true, result]);
    assert.match(result.forModel(), /^1\n/);
    assert.match(inspect(result), /stdout: '1\\n'/);
    const folder = folderWith(t);
    await result.saveFiles(folder);
    assert.deepEqual(readdirSync(folder), ["f"]);
    assert.match(await wrap(await changesOf(folder)).diff(), /\+new/);
  }
});

test("a copy has the fields, and its methods say that they need the original", async (t) => {
  const cloned = (original) => Object.assign(Object.create(Object.getPrototypeOf(original)), original);
  const result = cloned(await box.run("print(1)"));
  assert.equal(JSON.parse(JSON.stringify(result)).stdout, "1\n");
  assert.throws(() => result.forModel(), { name: "PolicyError", message: /copy of a Result.*the original/ });
  const changes = await changesOf(folderWith(t, { a: "" }));
  assert.deepEqual([structuredClone(changes).added, structuredClone(changes).modified], [["b"], ["a"]]);
  await assert.rejects(cloned(changes).apply(), { name: "PolicyError", message: /copy of a Changes/ });
});

test("an edit that saveFiles or apply would not see is refused", async (t) => {
  for (const size of [1, 100_000]) {
    const { files } = await box.run(`open('f', 'w').write('x' * ${size})`);
    assert.throws(() => delete files.f, TypeError);
    assert.throws(() => Object.assign(files, { g: Buffer.alloc(0) }), TypeError);
  }
  const changes = await changesOf(folderWith(t));
  assert.throws(() => changes.files.pop(), TypeError);
  assert.throws(() => Object.assign(changes, { files: [] }), TypeError);
});

test("JSON has each stream once, and bytes in base64", async (t) => {
  const source = String.raw`printf %250000s; printf '\377' >&2; printf '\0\1' >__proto__`;
  const text = JSON.stringify(await box.run(source, { language: "bash" }));
  assert.ok(text.length < 255_000);
  const { stdout, stdoutBase64, stderr, stderrBase64, files } = JSON.parse(text);
  assert.deepEqual(
    [stdout.length, stdoutBase64, stderr, stderrBase64],
    [250_000, undefined, "\ufffd", "/w=="],
  );
  assert.deepEqual(Object.entries(files), [["__proto__", "AAE="]]);
  const result = await box.exec(["sh", "-c", "echo new >a"], { overlay: folderWith(t) });
  for (const changes of [
    JSON.parse(JSON.stringify(result)).changes,
    JSON.parse(JSON.stringify(result.changes)),
  ]) {
    assert.equal(changes.files[0].after.data, btoa("new\n"));
  }
});

test("a log starts with the outcome and the output, and notices a cycle", async () => {
  const result = await box.run("print(1)");
  assert.match(inspect(result), /^Result {\s+ok: true,\s+exitCode: 0,\s+stdout: '1\\n',\s+stderr: '',/);
  assert.equal(inspect({ result }, { depth: 0 }), "{ result: [Result] }");
  result.itself = result;
  assert.match(inspect(result, { depth: 3 }), /itself: \[Circular/);
});
