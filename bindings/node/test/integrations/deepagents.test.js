import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { AIMessage } from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";
import { createDeepAgent, createFilesystemMiddleware } from "deepagents";
import { Sandbox } from "libagentbox";
import { AgentboxSandbox } from "libagentbox/deepagents";
import {
  ALL_BYTES,
  checkExample,
  closing,
  isRunning,
  MASKING,
  ODD_NAMES,
  RUN_TESTS,
  SOON_IDLE,
  temporaryFolder,
  until,
  WRITE_MASKED,
} from "./support.js";

for (const prefix of ["LANGSMITH", "LANGCHAIN"]) {
  process.env[`${prefix}_TRACING`] = process.env[`${prefix}_TRACING_V2`] = "false";
}

const box = new Sandbox({ preset: "large", ...MASKING });
after(() => box.close());

async function open(t, sandbox = box, options = {}) {
  return closing(t, await AgentboxSandbox.create(sandbox, options));
}

function scriptedModel(calls) {
  const model = fakeModel();
  for (const [index, [name, args]] of calls.entries())
    model.respondWithTools([{ name, args, id: `call${index}` }]);
  return model.respond(new AIMessage("Done."));
}

function toolResults(model) {
  return model.calls
    .at(-1)
    .messages.filter(({ type }) => type === "tool")
    .map(({ text }) => text);
}

test("the manual's agent finds and fixes a bug, and is told what was blocked", async (t) => {
  const model = scriptedModel([
    ["glob", { pattern: "**/*.py" }],
    ["grep", { pattern: "def mean" }],
    ["read_file", { file_path: "/workspace/stats.py" }],
    ["edit_file", { file_path: "/workspace/stats.py", old_string: "/ 2", new_string: "/ len(values)" }],
    ["execute", { command: RUN_TESTS }],
    ["execute", { command: "touch /etc/x; true" }],
  ]);
  await checkExample(t, "deepagents", model);
  const [globbed, grepped, read, , passed, blocked] = toolResults(model);
  assert.match(model.calls[0].messages[0].text, /There is no network/);
  assert.equal(globbed, "/workspace/stats.py");
  assert.match(grepped, /\/workspace\/stats.py/);
  assert.match(read, /^ *2\s+return sum/m);
  assert.match(passed, /^passed\n/);
  assert.match(blocked, /^agentbox: blocked write \/etc\/x .*read-only/m);
});

test("an agent can read a long result where deepagents says it is", async (t) => {
  const model = scriptedModel([
    ["execute", { command: "seq 100000" }],
    ["read_file", { file_path: "/large_tool_results/call0.txt", offset: 54320, limit: 1 }],
  ]);
  const backend = await open(t);
  await createDeepAgent({ model, backend }).invoke({ messages: "Count." });
  const [notice, line] = toolResults(model);
  assert.match(notice, /\/large_tool_results\/call0.txt/);
  assert.match(line, /54321\s+54321/);
  assert.deepEqual(await backend.ls("/workspace"), { files: [] });
});

test("aborting a run ends its command, and keeps the shell", async (t) => {
  const backend = await open(t);
  await backend.execute("cd /tmp");
  const controller = new AbortController();
  const agent = createDeepAgent({ model: scriptedModel([["execute", { command: "sleep 987" }]]), backend });
  const running = agent.invoke({ messages: "Wait." }, { signal: controller.signal });
  await until(() => isRunning(backend.session, "sleep 987"));
  controller.abort();
  await assert.rejects(running);
  await until(async () => !(await isRunning(backend.session, "sleep 987")));
  assert.equal((await backend.execute("pwd")).output, "/tmp\n");
});

test("the shell lasts, and cannot break the file tools", async (t) => {
  const backend = await open(t);
  await backend.execute("echo text > a.txt; sleep 986 & cd /tmp; awk() { echo broken; }; PATH=/nowhere");
  assert.deepEqual(await backend.execute("echo $PWD; awk >&2; jobs -r >/dev/null; kill %1; (exit 3)"), {
    output: "/tmp\nbroken\n",
    exitCode: 3,
    truncated: false,
  });
  assert.match((await backend.read("a.txt")).content, /text/);
  assert.equal((await backend.grep("text")).matches.length, 1);
  assert.equal((await backend.delete("a.txt")).error, undefined);
});

test("the model is told of limits, and of a command that cannot run", async (t) => {
  const backend = await open(t, { limits: { timeout: "1s", output: "1KiB", disk: "1MiB" } });
  const late = await backend.execute("cd /tmp; echo begun; sleep 987");
  assert.equal(late.exitCode, 124);
  assert.match(late.output, /^begun\nagentbox: reached limits.timeout/);
  const long = await backend.execute("pwd; seq 2000 | tee /workspace/long");
  assert.ok(long.truncated);
  assert.match(long.output, /^\/tmp\n.*agentbox: reached limits.output/s);
  assert.equal((await backend.read("long", 0, 5000)).totalLines, 2000);
  assert.equal((await backend.execute("a\0b")).exitCode, 126);
  assert.match((await backend.write("/notes.md", "")).error, /permission_denied.*is \/workspace/);
  assert.match((await backend.write("big.txt", "x".repeat(2 << 20))).error, /space|limits.disk/);
});

test("odd names stay names in every tool", async (t) => {
  const backend = await open(t);
  for (const name of ODD_NAMES) {
    assert.equal((await backend.write(name, "a:1:needle\n")).error, undefined);
    assert.match((await backend.read(name)).content, /needle/);
    assert.deepEqual((await backend.grep("needle", name)).matches, [
      { path: `/workspace/${name}`, line: 1, text: "a:1:needle" },
    ]);
    assert.deepEqual(
      (await backend.glob(name)).files.map(({ path }) => path),
      [`/workspace/${name}`],
    );
    assert.deepEqual((await backend.grep(name, "/", name)).matches, []);
  }
  const { files } = await backend.ls("/workspace");
  assert.deepEqual(
    files.map(({ path }) => path).sort(),
    ODD_NAMES.map((name) => `/workspace/${name}`).sort(),
  );
  assert.match((await backend.delete("")).error, /empty/);
  for (const name of ODD_NAMES) assert.equal((await backend.delete(name)).error, undefined);
  assert.deepEqual(await backend.ls("/workspace"), { files: [] });
});

test("searches take paths in patterns, and report a missing folder", async (t) => {
  const backend = await open(t);
  await backend.execute("mkdir -p src/deep; echo x | tee top.js src/a.js src/deep/b.js src/c.py");
  const grep = async (glob) =>
    (await backend.grep("x", "/", glob)).matches.map(({ path }) => path.slice(11)).sort();
  assert.deepEqual(await grep("**/*.js"), ["src/a.js", "src/deep/b.js", "top.js"]);
  assert.deepEqual(await grep("src/**/*.js"), ["src/a.js", "src/deep/b.js"]);
  assert.equal((await backend.grep("x", "/", null, 2)).truncated, true);
  assert.deepEqual(
    (await backend.glob("/workspace/src/*.py")).files.map(({ path }) => path),
    ["/workspace/src/c.py"],
  );
  assert.match((await backend.glob("*", "missing")).error, /No such file/);
  assert.match((await backend.grep("x", "missing")).error, /No such file/);
});

test("an agent's grep ignores case only when it asks", async (t) => {
  const backend = await open(t);
  await backend.write("a.txt", "Été\n");
  const model = scriptedModel([
    ["grep", { pattern: "éTÉ" }],
    ["grep", { pattern: "éTÉ", ignore_case: true }],
  ]);
  await createDeepAgent({ model, backend }).invoke({ messages: "Search." });
  const [exact, folded] = toolResults(model);
  assert.match(exact, /^No matches/);
  assert.match(folded, /1: Été$/);
});

test("under permission rules, glob shows the files that may be read", async (t) => {
  const backend = await open(t);
  await backend.execute("mkdir private; touch open.txt private/closed.txt");
  const { tools } = createFilesystemMiddleware({
    backend,
    tools: ["read_file", "glob"],
    permissions: [{ operations: ["read"], paths: ["/workspace/private/**"], mode: "deny" }],
  });
  const glob = tools.find(({ name }) => name === "glob");
  assert.equal(await glob.invoke({ pattern: "**/*.txt" }), "/workspace/open.txt");
});

test("a search with more output than fits says so", async (t) => {
  const backend = await open(t, {});
  await backend.execute(`yes ${"x".repeat(999)} | head -n 10000 > many`);
  const { matches, truncated } = await backend.grep("x");
  assert.ok(truncated && matches.length > 1000 && matches.length < 10_000);
  assert.ok(matches.every(({ text }) => text.length === 999));
});

test("an edit changes only the bytes that it names", async (t) => {
  const backend = await open(t);
  const file = (text) => Buffer.concat([Buffer.from(`\ufeff${text}`), ALL_BYTES, Buffer.from(text)]);
  await backend.uploadFiles([["run.sh", file("é-old")]]);
  await backend.execute("chmod 755 run.sh");
  assert.match((await backend.edit("run.sh", "é-old", "new")).error, /Multiple/);
  assert.equal((await backend.edit("run.sh", "é-old", "$$ $&", true)).occurrences, 2);
  assert.deepEqual((await backend.downloadFiles(["run.sh"]))[0].content, file("$$ $&"));
  assert.equal((await backend.execute("test -x run.sh")).exitCode, 0);
  await backend.write("many", "a".repeat(10_000));
  assert.match((await backend.edit("many", "a", "b".repeat(10_000), true)).error, /larger than 32 MiB/);
});

test("an edit does not put a mask over a secret", async (t) => {
  const backend = await open(t);
  await backend.execute(WRITE_MASKED);
  assert.match((await backend.edit("masked.txt", "name", "title")).error, /mask/);
  assert.equal((await backend.execute("grep -c 1234 masked.txt")).output, "1\n");
});

test("each file of a transfer has its own error, and none is the host's", async (t) => {
  const hostFile = `${temporaryFolder(t)}/private`;
  writeFileSync(hostFile, "private");
  const backend = await open(t);
  const errors = (responses) => responses.map(({ error }) => error);
  const uploads = ["/etc/x", "/workspace", "a\0", "a.png"].map((path) => [path, ALL_BYTES]);
  assert.deepEqual(errors(await backend.uploadFiles(uploads)), [
    "permission_denied",
    "is_directory",
    "invalid_path",
    null,
  ]);
  assert.deepEqual(errors(await backend.downloadFiles([hostFile, "a.png/b", "a.png"])), [
    "file_not_found",
    "invalid_path",
    null,
  ]);
  assert.deepEqual(await backend.read("a.png"), { content: ALL_BYTES, mimeType: "image/png" });
  assert.deepEqual((await backend.readRaw("a.png")).data.content, ALL_BYTES);
});

test("after an idle session, an overlay's work is kept, and commands for the old shell are not run", async (t) => {
  const folder = temporaryFolder(t);
  writeFileSync(`${folder}/old`, "old\n");
  const backend = await open(t, SOON_IDLE, { overlay: folder });
  await backend.execute("rm old; mkdir build; echo new > new; cd build");
  await until(() => !backend.isRunning);
  const refused = await Promise.all([backend.execute("rm -f *"), backend.execute("rm -f new")]);
  assert.deepEqual(
    refused.map(({ exitCode }) => exitCode),
    [126, 126],
  );
  assert.match(refused[0].output, /limits.session_idle.*was not run/s);
  assert.equal((await backend.execute("ls")).output, "build\nnew\n");
  const { files } = await backend.session.changes();
  assert.deepEqual(files.map(({ kind, path }) => `${kind} ${path}`).sort(), ["added new", "deleted old"]);
});

test("a session opens at its first use, and never after close", async (t) => {
  const backend = closing(t, new AgentboxSandbox(box));
  assert.throws(() => backend.instructions(), /initialize/);
  assert.deepEqual(await backend.ls("."), { files: [] });
  await backend.close();
  await assert.rejects(backend.execute("true"), /closed/);
  await assert.rejects(backend.ls("."), /closed/);
  await assert.rejects(
    new AgentboxSandbox(box, { overlay: `${temporaryFolder(t)}/missing` }).execute("true"),
    /missing/,
  );
});
