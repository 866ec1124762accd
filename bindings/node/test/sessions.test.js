import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { FileError } from "libagentbox";
import { deferred, ENDLESS, eventually, folderWith, open } from "./support.js";

const box = open();

async function sessionOf(t, options) {
  const session = await box.session(options);
  t.after(() => session.close());
  return session;
}

test("a session keeps its variables, its shell and its files", async (t) => {
  const session = await sessionOf(t, { env: { A: "a" } });
  await session.run("x = 41");
  assert.equal((await session.run("x + 1")).value, "42");
  assert.equal((await session.run("1 / 0")).error.name, "ZeroDivisionError");
  await session.shell("mkdir d && cd d && B=b");
  assert.equal((await session.shell("echo $A$B $PWD")).stdout, "ab /workspace/d\n");
  const shown = await session.run("class A:\n  def _repr_png_(self): return b'\\x89\\0'\ndisplay(A())");
  assert.deepEqual([...shown.displays[0]["image/png"]], [0x89, 0]);
});

test("operations begin in order, without a wait between them", async (t) => {
  const session = await sessionOf(t);
  const work = [];
  for (let number = 0; number < 20; number++) {
    work.push(session.writeFile("a", String(number)), session.readFile("a", "utf8"));
  }
  work.push(session.exec(["cat", "a"]).then((result) => result.stdout));
  const read = (await Promise.all(work)).filter(Boolean);
  assert.deepEqual(read.map(Number), [...Array(20).keys(), 19]);
});

test("files are read, listed and removed, and fail as in node:fs", async (t) => {
  const session = await sessionOf(t);
  await session.writeFile("d/a", Buffer.from([0, 255]));
  assert.deepEqual(await session.readFile("/workspace/d/a"), Buffer.from([0, 255]));
  const [{ modified, ...file }] = await session.listFiles("d");
  assert.deepEqual(file, { name: "a", type: "file", mode: 0o644, size: 2 });
  assert.ok(Math.abs(modified - Date.now()) < 3_600_000);
  await assert.rejects(session.readFile("d/a", { maxBytes: 1 }), { code: "EFBIG" });
  await assert.rejects(session.remove("d"), { code: "ENOTEMPTY" });
  await assert.rejects(session.remove("d", { recursve: true }), /unknown option/);
  await assert.rejects(session.readFile("d/a\0x"), /zero byte/);
  await session.remove("d", { recursive: true });
  await assert.rejects(
    session.readFile("d/a"),
    (error) => error instanceof FileError && error.code === "ENOENT",
  );
});

test("folders are copied in and out, and a workspace is saved and restored", async (t) => {
  const folder = folderWith(t, { "in/a/b": "x" });
  const [first, second] = [await sessionOf(t), await sessionOf(t)];
  await first.upload(`${folder}/in`, "copy");
  await first.save(`${folder}/saved.tar`);
  await second.restore(`${folder}/saved.tar`);
  assert.deepEqual(await second.download("copy", `${folder}/out`), []);
  assert.equal(readFileSync(`${folder}/out/a/b`, "utf8"), "x");
});

test("a session is rolled back and branched", async (t) => {
  const session = await sessionOf(t);
  await session.run("x = 1; open('a', 'w').write('1')");
  const mark = await session.checkpoint();
  await session.run("x = 2; open('a', 'w').write('2')");
  const rollback = session.rollback(mark);
  mark[Symbol.dispose]();
  await rollback;
  await assert.rejects(session.rollback(mark), /has been released/);
  const branch = await session.branch();
  t.after(() => branch.close());
  assert.deepEqual([(await branch.run("x, open('a').read()")).value, branch.variablesLost], ["(1, '1')", []]);
  await assert.rejects(branch.rollback(await session.checkpoint()), /not made by this session/);
});

test("a branch that was asked for survives its session's close", async (t) => {
  const session = await sessionOf(t);
  await session.run("x = 1");
  const [branch] = await Promise.all([session.branch(), session.close()]);
  t.after(() => branch.close());
  assert.equal((await branch.run("x")).value, "1");
});

test("an overlay's changes outlive the session", async (t) => {
  const folder = folderWith(t, { a: "" });
  const session = await sessionOf(t, { overlay: folder });
  await session.shell("mv a b");
  const changes = await session.changes();
  await session.close();
  await changes.apply();
  assert.deepEqual([existsSync(`${folder}/a`), existsSync(`${folder}/b`)], [false, true]);
});

test("aborting a step keeps the session, its variables and its shell", async (t) => {
  const session = await sessionOf(t);
  await Promise.all([session.run("x = 1"), session.shell("X=1")]);
  for (const [method, source] of [
    ["run", "print(); import time; time.sleep(500)"],
    ["shell", "echo; sleep 500"],
  ]) {
    const abort = new AbortController();
    const step = session[method](source, { signal: abort.signal, onStdout: () => abort.abort() });
    await assert.rejects(step, { name: "AbortError" });
  }
  assert.deepEqual([(await session.run("x")).value, (await session.shell("echo $X")).stdout], ["1", "1\n"]);
});

test("a server in the background can be reached through a forwarded port", async (t) => {
  const session = await sessionOf(t);
  await session.writeFile("page", "hello");
  const server = session.spawn(["python3", "-u", "-m", "http.server", "-b", "127.0.0.1", "8000"]);
  for await (const { text } of server) if (text.includes("Serving")) break;
  const reply = await fetch(`http://127.0.0.1:${await session.forward(8000)}/page`);
  assert.equal(await reply.text(), "hello");
  await session.close();
  assert.equal((await server.wait()).outcome, "cancelled");
});

test("a session that is closed, or has ended by itself, says so", async (t) => {
  const session = await sessionOf(t);
  assert.equal(session.closed, false);
  const write = session.writeFile("a", "");
  assert.equal(await session.close(), await session.close());
  await write;
  assert.equal(session.closed, true);
  await assert.rejects(session.run(""), /closed/);

  const idle = await open(t, { limits: { session_idle: "100ms" } }).session();
  await eventually(() => idle.closed);
  await assert.rejects(idle.run(""), /session_idle/);
  await idle.close();
});

test("an opening that queues can be aborted", async (t) => {
  const single = open(t, {}, { maxCells: 1 });
  const first = await single.session();
  await assert.rejects(single.session({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await first[Symbol.asyncDispose]();
  assert.ok((await single.run("")).ok);
});

test("tools may be asynchronous, fail, and use their session", async (t) => {
  const session = await sessionOf(t, {
    tools: {
      add: async (a, b, { scale = 1 } = {}) => (a + b) * scale,
      nothing() {},
      fail() {
        throw new RangeError("too far");
      },
      read: (path) => session.readFile(path, "utf8"),
      mark: () => session.checkpoint(),
    },
  });
  const step = await session.run(
    "open('a', 'w').write('x'); add(1, 2), add(1, 2, scale=2), nothing(), read('a')",
  );
  assert.equal(step.value, "(3, 6, None, 'x')");
  assert.match((await session.run("fail()")).error.message, /RangeError: too far/);
  assert.match((await session.run("mark()")).error.message, /call it between steps/);
});

test("a step whose tool never answers can be aborted", async (t) => {
  const abort = new AbortController();
  const hang = () => {
    abort.abort();
    return deferred();
  };
  const session = await sessionOf(t, { tools: { hang } });
  await assert.rejects(session.run("hang()", { signal: abort.signal }), { name: "AbortError" });
  assert.equal((await session.run("1")).value, "1");
});

test("closing the sandbox ends its sessions and their steps", async (t) => {
  const own = open(t);
  const session = await own.session();
  const begun = deferred();
  const step = session.exec(ENDLESS, { onStdout: begun.resolve });
  await begun;
  await own.close();
  assert.deepEqual([(await step).outcome, session.closed], ["cancelled", true]);
  await session.close();
});

test("the shell takes a command, and no language", async (t) => {
  const session = await open(t).session();
  await assert.rejects(session.shell(["ls"]), /command: expected a string/);
  await assert.rejects(session.shell("1", { language: "python" }), /unknown option "language"/);
  assert.throws(() => session.startShell("1", { language: "python" }), /unknown option "language"/);
});
