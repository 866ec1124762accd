import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer, text } from "node:stream/consumers";
import { after, test } from "node:test";
import { MockLanguageModelV4 } from "ai/test";
import { Sandbox } from "libagentbox";
import { AgentboxSandboxSession } from "libagentbox/ai-sdk";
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

const box = new Sandbox({ preset: "large", ...MASKING });
after(() => box.close());

async function open(t, sandbox = box, options = {}) {
  return closing(t, await AgentboxSandboxSession.create(sandbox, options));
}

function scriptedModel(commands) {
  const reply = (part, unified) => ({
    content: [part],
    finishReason: { unified },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  });
  const calls = commands.map((command, index) =>
    reply(
      { type: "tool-call", toolCallId: `${index}`, toolName: "bash", input: JSON.stringify({ command }) },
      "tool-calls",
    ),
  );
  return new MockLanguageModelV4({ doGenerate: [...calls, reply({ type: "text", text: "Done." }, "stop")] });
}

test("the manual's agent fixes a bug, and is told what was blocked", async (t) => {
  const model = scriptedModel([
    RUN_TESTS,
    "sed -i 's|/ 2|/ len(values)|' stats.py",
    RUN_TESTS,
    "touch /etc/x; true",
  ]);
  await checkExample(t, "Vercel AI SDK", model);
  const { prompt } = model.doGenerateCalls.at(-1);
  const [failed, , passed, blocked] = prompt
    .filter(({ role }) => role === "tool")
    .map(({ content }) => content[0].output.value);
  assert.match(
    prompt[0].content,
    /is \/workspace\. .* a copy .*\n.*600 s .*4 GiB .*\nThere is no network.\n.*python3/,
  );
  assert.match(failed.stderr, /AssertionError/);
  assert.equal(passed.stdout, "passed\n");
  assert.match(blocked.stderr, /^agentbox: blocked write \/etc\/x .*read-only/m);
});

test("importing libagentbox loads no other package", () => {
  const hook = `export function resolve(name, context, next) {
    if (!/^(node:|file:|\\.|libagentbox)/.test(name)) throw new Error("loaded " + name);
    return next(name, context);
  }`;
  const load = (name) => {
    const source = `(await import("node:module")).register(process.argv[1]); await import("${name}");`;
    const args = ["--input-type=module", "-e", source, `data:text/javascript,${encodeURIComponent(hook)}`];
    execFileSync(process.execPath, args, { cwd: new URL(".", import.meta.url), stdio: "pipe" });
  };
  load("libagentbox");
  assert.throws(() => load("libagentbox/deepagents"), /loaded (deepagents|@langchain)/);
});

test("by default a command has none of the host's files, variables or servers", async (t) => {
  const path = `${temporaryFolder(t)}/private`;
  writeFileSync(path, "private");
  process.env.HOST_ONLY = "private";
  const server = closing(
    t,
    createServer((_, response) => response.end("private")),
  );
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const { port } = server.address();
  assert.equal(await (await fetch(`http://127.0.0.1:${port}`)).text(), "private");
  const sandbox = closing(t, await AgentboxSandboxSession.create());
  const result = await sandbox.run({
    command: `printenv HOST_ONLY; cat ${path}; : </dev/tcp/127.0.0.1/${port}`,
  });
  assert.equal(result.stdout, "");
  assert.match(result.stderr, /No such file.*Connection refused/s);
  assert.equal(await sandbox.readTextFile({ path }), null);
});

test("a command's folder and variables are its own, and its background processes last", async (t) => {
  const { run, session } = await open(t);
  await run({ command: "mkdir a; cd a; export KEPT=1; sleep 987 >/dev/null 2>&1 &" });
  assert.deepEqual(await run({ command: "echo $PWD$KEPT; echo no >&2; exit 3" }), {
    exitCode: 3,
    stdout: "/workspace\n",
    stderr: "no\n",
  });
  const given = await run({ command: 'echo "$PWD $A"', workingDirectory: "a", env: { A: "$(id)" } });
  assert.equal(given.stdout, "/workspace/a $(id)\n");
  await until(() => isRunning(session, "sleep 987"));
  assert.equal(
    (await run({ command: `: ${"x".repeat(200_000)}; pwd`, workingDirectory: "a" })).stdout,
    "/workspace/a\n",
  );
});

test("a command that cannot start gives the model the reason", async (t) => {
  const { run } = await open(t);
  for (const options of [{ command: "a\0b" }, { command: "true", workingDirectory: "missing" }]) {
    const { exitCode, stderr } = await run(options);
    assert.equal(exitCode, 126);
    assert.match(stderr, /^agentbox: .*(zero byte|NUL|cannot enter)/);
  }
});

test("long output is cut, with its whole length and the notes", async (t) => {
  const { run } = await open(t);
  const command = "yes é | head -n 500000";
  const whole = await run({ command });
  assert.ok(whole.stdout.length < 1_000_000);
  assert.match(whole.stderr, /reached limits.output/);
  const cut = await run({ command: `${command}; seq 1000 >&2; touch /etc/x`, maxOutputLength: 200 });
  assert.deepEqual([cut.stdout, cut.stdoutLength], ["é\n".repeat(100), 1_000_000]);
  assert.match(cut.stderr, /^1\n2\n.*\nagentbox: blocked write.*\n$/s);
  assert.ok(cut.stderr.length <= 200 && cut.stderrLength > 3893);
  assert.equal((await run({ command: "printf a😀", maxOutputLength: 2 })).stdout, "a");
  await assert.rejects(run({ command: "true", maxOutputLength: 0 }), /positive integer/);
});

test("a timeout keeps the output so far, and says why", async (t) => {
  const { run } = await open(t, { limits: { timeout: "1s" } });
  const { exitCode, stdout, stderr } = await run({ command: "echo begun; sleep 987" });
  assert.deepEqual([exitCode, stdout], [124, "begun\n"]);
  assert.match(stderr, /^agentbox: reached limits.timeout/);
});

test("aborting or killing ends a process, and the session goes on", async (t) => {
  const { run, spawn, session } = await open(t);
  const controller = new AbortController();
  const reason = new Error("enough");
  const running = run({ command: "sleep 981", abortSignal: controller.signal });
  const aborted = await spawn({ command: "sleep 982", abortSignal: controller.signal });
  const killed = await spawn({ command: "sleep 983" });
  await until(() => isRunning(session, "sleep 981"));
  controller.abort(reason);
  await assert.rejects(running, reason);
  await assert.rejects(aborted.wait(), reason);
  await assert.rejects(spawn({ command: "true", abortSignal: controller.signal }), reason);
  await killed.kill();
  await killed.kill();
  assert.notEqual((await killed.wait()).exitCode, 0);
  assert.equal(await isRunning(session, "sleep 98"), false);
});

test("a spawned process takes and gives any bytes", async (t) => {
  const { spawn } = await open(t);
  const cat = await spawn({ command: "cat; printf end >&2; touch /etc/x 2>&-; exit 4", stdin: true });
  await new Blob([ALL_BYTES]).stream().pipeTo(cat.stdin);
  assert.deepEqual(await buffer(cat.stdout), ALL_BYTES);
  assert.match(await text(cat.stderr), /^end\nagentbox: blocked write/);
  assert.deepEqual(await cat.wait(), { exitCode: 4 });
  const closed = await spawn({ command: "cat" });
  assert.equal("stdin" in closed, false);
  assert.deepEqual(await closed.wait(), { exitCode: 0 });
});

test("a stream is whole if it is read, and fails without a hang if it is not", async (t) => {
  const { spawn } = await open(t, {});
  const command = "head -c 20000000 /dev/zero";
  const read = await spawn({ command });
  assert.equal((await buffer(read.stdout)).length, 20_000_000);
  assert.equal(await text(read.stderr), "");
  const unread = await spawn({ command });
  assert.deepEqual(await unread.wait(), { exitCode: 0 });
  await assert.rejects(buffer(unread.stdout), /left unread/);
});

test("files keep their bytes and odd names", async (t) => {
  const sandbox = await open(t);
  for (const path of ODD_NAMES) {
    await sandbox.writeFile({ path, content: new Blob([ALL_BYTES]).stream() });
    assert.deepEqual(await buffer(await sandbox.readFile({ path })), ALL_BYTES);
    assert.deepEqual(await sandbox.stat({ path }), { type: "file", size: 256 });
  }
  const names = (await sandbox.listDirectory({ path: "." })).map(({ name }) => name);
  assert.deepEqual(names.sort(), ODD_NAMES.toSorted());
  for (const path of ODD_NAMES) assert.equal(await sandbox.deleteFile({ path }), true);
  assert.deepEqual(await sandbox.listDirectory({ path: "." }), []);
});

test("text has encodings and ranges of lines", async (t) => {
  const { readTextFile, writeTextFile, readBinaryFile } = await open(t);
  const path = "./new/./folder///text";
  await writeTextFile({ path, content: "é\r\nb\r\nc\r\n", encoding: "latin1" });
  assert.equal((await readBinaryFile({ path }))[0], 0xe9);
  assert.equal(await readTextFile({ path, encoding: "iso-8859-1", endLine: 2 }), "é\r\nb");
  assert.equal(await readTextFile({ path, startLine: 3, endLine: 99 }), "c\r\n");
  await assert.rejects(writeTextFile({ path, content: "", encoding: "koi8-r" }), /cannot write/);
});

test("missing paths, folders and links are told apart", async (t) => {
  const sandbox = await open(t);
  await sandbox.run({ command: "mkdir folder; touch file; ln -s folder link; ln -s nowhere broken" });
  for (const method of ["readFile", "readBinaryFile", "readTextFile", "stat", "listDirectory"]) {
    assert.equal(await sandbox[method]({ path: "broken" }), null);
  }
  assert.equal((await sandbox.stat({ path: "link" })).type, "directory");
  assert.equal(
    (await sandbox.listDirectory({ path: "" })).find(({ name }) => name === "link").type,
    "symlink",
  );
  await assert.rejects(sandbox.listDirectory({ path: "file" }), { code: "ENOTDIR" });
  await assert.rejects(sandbox.writeTextFile({ path: "folder", content: "" }), { code: "EISDIR" });
  await assert.rejects(sandbox.deleteFile({ path: "folder" }), { code: "EISDIR" });
  assert.equal(await sandbox.deleteFile({ path: "link" }), true);
  assert.equal(await sandbox.deleteFile({ path: "link" }), false);
  assert.equal((await sandbox.stat({ path: "folder" })).type, "directory");
});

test("masked text is named as such, and is not written back", async (t) => {
  const { run, readTextFile, writeTextFile } = await open(t);
  const { stdout, stderr } = await run({ command: `${WRITE_MASKED}; cat masked.txt` });
  assert.equal(stdout, "name\n*********\n");
  assert.match(stderr, /^agentbox: sensitive text/m);
  const content = await readTextFile({ path: "masked.txt" });
  await assert.rejects(writeTextFile({ path: "masked.txt", content }), /mask/);
});

test("an idle session is replaced once, with its files and their modes", async (t) => {
  const sandbox = await open(t, SOON_IDLE);
  await sandbox.run({ command: "mkdir -p a/empty; echo 'echo kept' > a/run; chmod 750 a/run; ln -s a link" });
  await until(() => sandbox.session.closed);
  const [ran, listed] = await Promise.all([
    sandbox.run({ command: "a/run" }),
    sandbox.run({ command: "stat -c %a a/run a/empty" }),
  ]);
  assert.deepEqual([ran.stdout, listed.stdout], ["kept\n", "750\n755\n"]);
  assert.match(ran.stderr + listed.stderr, /^agentbox: .*limits.session_idle.* except \["link"\].*\n$/);
});

test("a session that a violation ended is not replaced", async (t) => {
  const sandbox = await open(t, { observe: { stop_on: "high" } });
  await sandbox.run({ command: "touch /etc/x; sleep 987" });
  await until(() => sandbox.session.closed);
  const { exitCode, stderr } = await sandbox.run({ command: "true" });
  assert.equal(exitCode, 126);
  assert.match(stderr, /^agentbox: this session is closed \(.*\)\n$/);
});

test("closing ends the session, and leaves a given Sandbox open", async (t) => {
  const sandbox = await open(t);
  await sandbox.close();
  await assert.rejects(sandbox.run({ command: "true" }), /closed/);
  assert.ok((await box.exec(["true"])).ok);
});

test("the description names hosts and inputs, but no path of a rule or of the host", async (t) => {
  const folder = temporaryFolder(t);
  const policy = { network: { allow: [{ host: "hooks.example", methods: ["POST"], paths: ["/private"] }] } };
  const { description } = await open(t, policy, { read: `${folder}:/data` });
  assert.match(description, /Read-only inputs: \/data\..*hooks.example \(POST only\) \(some paths\)/s);
  assert.ok(!description.includes("/private") && !description.includes(folder));
});
