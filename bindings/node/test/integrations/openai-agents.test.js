import assert from "node:assert/strict";
import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { RunState, run, setTracingDisabled } from "@openai/agents";
import { InMemoryRemoteSnapshotStore, Manifest, SandboxAgent, shell, skills } from "@openai/agents/sandbox";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { Sandbox } from "libagentbox";
import { AgentboxSandboxClient } from "libagentbox/openai-agents";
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

setTracingDisabled(true);

const box = new Sandbox({ preset: "large", ...MASKING });
after(() => box.close());

const file = (content, rest = {}) => ({ type: "file", content, ...rest });
const command = (cmd, rest = {}) => ["exec_command", { cmd, yield_time_ms: 60_000, ...rest }];

function newClient(t, options = {}, sandbox = box) {
  return closing(t, new AgentboxSandboxClient(sandbox, options));
}

function open(t, manifest = {}) {
  return newClient(t).create({ manifest });
}

async function output(sandbox, cmd) {
  return (await sandbox.exec({ cmd, login: false, yieldTimeMs: 60_000 })).output;
}

function scriptedModel(calls) {
  const turns = calls.map(([name, args], index) => [
    name === "apply_patch"
      ? { type: "apply_patch_call", callId: `call${index}`, status: "completed", operation: args }
      : functionCall(name, args, { callId: `call${index}` }),
  ]);
  return new ScriptedModel([...turns, [assistantMessage("Done.")]]);
}

function toolResults(model) {
  const results = model.lastCall.request.input.filter(({ type }) => /_(result|output)$/.test(type));
  return results.map(({ output }) => output?.text ?? output);
}

/** Its second command needs approval. */
function interruptedAgent(defaultManifest) {
  const model = scriptedModel([command("echo work > made; rm given"), command("ls; cat made; echo $KEPT")]);
  const needsApproval = async (_, { cmd }) => cmd.startsWith("ls");
  const capabilities = [
    shell({ configureTools: (tools) => tools.map((tool) => ({ ...tool, needsApproval })) }),
  ];
  return new SandboxAgent({ name: "coder", model, capabilities, defaultManifest });
}

async function approve(agent, saved, client) {
  const state = await RunState.fromString(agent, saved);
  state.approve(state.getInterruptions()[0]);
  await run(agent, state, { sandbox: { client } });
  return toolResults(agent.model).at(-1);
}

test("the manual's agent patches a bug, and is told what was blocked", async (t) => {
  const diff = "@@\n-    return sum(values) / 2\n+    return sum(values) / len(values)\n";
  const model = scriptedModel([
    command(RUN_TESTS),
    ["apply_patch", { type: "update_file", path: "stats.py", diff }],
    command(RUN_TESTS),
    command("seq 10000; touch /etc/x; true", { max_output_tokens: 20 }),
  ]);
  await checkExample(t, "OpenAI Agents SDK", model);
  const [failed, , passed, blocked] = toolResults(model);
  assert.match(model.lastCall.request.systemInstructions, /There is no network/);
  assert.match(failed, /exited with code 1.*AssertionError/s);
  assert.match(passed, /exited with code 0\nOutput:\npassed\n$/);
  assert.match(blocked, /tokens truncated.*\nagentbox: blocked write \/etc\/x .*read-only/s);
});

test("the runner opens a session with a manifest, skills and a terminal, and closes it", async (t) => {
  const client = newClient(t);
  const create = t.mock.method(client, "create");
  const model = scriptedModel([
    command('test -t 0 && read line && echo "$line $WHO in $PWD"', { tty: true, yield_time_ms: 0 }),
    ["write_stdin", { session_id: 1, chars: "hello\n", yield_time_ms: 60_000 }],
    ["view_image", { path: "plot.png" }],
    command("cat ../.agents/tidy/SKILL.md"),
  ]);
  const png = Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), ALL_BYTES]);
  const defaultManifest = {
    root: "/tmp/job",
    entries: { "src/plot.png": file(png) },
    environment: { WHO: async () => "you" },
  };
  const agent = new SandboxAgent({
    name: "coder",
    model,
    defaultManifest,
    instructions: await client.instructions(),
  });
  agent.capabilities.push(
    skills({ skills: [{ name: "tidy", description: "Tidies.", content: "Sort it." }] }),
  );
  await run(agent, "Go.", { sandbox: { client, cwd: "src" } });
  const [started, typed, image, skill] = toolResults(model);
  assert.match(started, /running with session ID 1/);
  assert.match(typed, /exited with code 0.*hello you in \/tmp\/job\/src/s);
  assert.ok(JSON.stringify(image).includes(png.toString("base64")));
  assert.match(skill, /Sort it/);
  assert.equal(await (await create.mock.calls.at(-1).result).running(), false);
});

test("with no snapshot, an approved run goes on only with its own client", async (t) => {
  const client = newClient(t);
  const agent = interruptedAgent({ entries: { given: file("") }, environment: { KEPT: "kept" } });
  const saved = (await run(agent, "Go.", { sandbox: { client } })).state.toString();
  await assert.rejects(approve(agent, saved, newClient(t)), /nothing was saved/);
  assert.match(await approve(agent, saved, client), /Output:\nmade\nwork\nkept\n$/);
});

for (const type of ["local", "remote"]) {
  test(`another client resumes from a ${type} snapshot, which has nothing ephemeral`, async (t) => {
    const snapshot =
      type === "local"
        ? { type, baseDir: temporaryFolder(t) }
        : { type, store: new InMemoryRemoteSnapshotStore() };
    const agent = interruptedAgent({
      entries: { given: file(""), "key*": file("unsaved", { ephemeral: true }), keys: file("") },
      environment: { KEPT: "kept", TOKEN: { value: "unsaved", ephemeral: true } },
    });
    const first = newClient(t, { snapshot });
    const saved = (await run(agent, "Go.", { sandbox: { client: first } })).state.toString();
    await first.close();
    assert.ok(!saved.includes("unsaved"));
    await assert.rejects(approve(agent, saved, newClient(t)), /give the client the `snapshot`/);
    assert.match(
      await approve(agent, saved, newClient(t, { snapshot })),
      /Output:\nkeys\nmade\nwork\nkept\n$/,
    );
  });
}

test("saved state cannot name another file as its snapshot", async (t) => {
  const client = newClient(t, { snapshot: { type: "local", baseDir: temporaryFolder(t) } });
  const state = { sessionId: "old", manifest: new Manifest(), snapshot: { type: "local", id: "../other" } };
  await assert.rejects(client.resume(state), /not a snapshot's id/);
});

test("an archive replaces the workspace, unless it is malformed or over a limit", async (t) => {
  const sandbox = await open(t, { entries: { "a/bytes": file(ALL_BYTES, { permissions: 0o640 }) } });
  await output(sandbox, "ln -s a link; head -c 2000000 /dev/zero > big; chmod 500 a");
  const archive = await sandbox.persistWorkspace();
  await output(sandbox, "rm link; touch later");
  for (const key of ["maxInputBytes", "maxExtractedBytes", "maxMembers"]) {
    await assert.rejects(sandbox.hydrateWorkspace(archive, { archiveLimits: { [key]: 3 } }), new RegExp(key));
  }
  await assert.rejects(sandbox.hydrateWorkspace(archive.subarray(0, 100_000)), /cannot restore/);
  await assert.rejects(sandbox.hydrateWorkspace(""), /too short/);
  assert.ok(await sandbox.pathExists("later"));
  await sandbox.hydrateWorkspace(archive);
  assert.equal(
    await output(sandbox, "ls; stat -c %a link/bytes; wc -c < big"),
    "a\nbig\nlink\n640\n2000000\n",
  );
  assert.deepEqual(await sandbox.readFile({ path: "a/bytes" }), ALL_BYTES);
});

test("the default root is where the overlay is, also after an approval", async (t) => {
  const folder = temporaryFolder(t);
  for (const name of ["given", "stays"]) writeFileSync(`${folder}/${name}`, "");
  const client = newClient(t, { overlay: `${folder}:/testbed` });
  const agent = interruptedAgent();
  const { state } = await run(agent, "Go.", { sandbox: { client } });
  assert.match(await approve(agent, state.toString(), client), /made\nstays\nwork/);

  const sandbox = await client.create(
    new Manifest({ entries: { entry: file("") }, environment: { A: "a" } }),
  );
  await sandbox.createEditor().createFile({ path: "new.txt", diff: "+a\n" });
  assert.deepEqual((await sandbox.session.changes()).added, ["entry", "new.txt"]);
  assert.equal(await output(sandbox, "echo $A"), "a\n");
  assert.equal(await output(await client.create(new Manifest({ root: "/tmp" })), "pwd"), "/tmp\n");
});

test("restoring never empties a folder of the host", async (t) => {
  const folder = temporaryFolder(t);
  writeFileSync(`${folder}/kept`, "");
  const archive = await (await open(t)).persistWorkspace();
  const client = newClient(t, { write: `${folder}:/out` });
  const sandbox = await client.create({ manifest: { root: "/out" } });
  await assert.rejects(sandbox.hydrateWorkspace(archive), /host's files are at \/out/);
  assert.deepEqual(readdirSync(folder), ["kept"]);
  const snapshot = { type: "remote", store: new InMemoryRemoteSnapshotStore() };
  await assert.rejects(
    newClient(t, { overlay: folder, snapshot }).create(),
    /host's files are at \/workspace/,
  );
});

test("masked text replaces no secret, in a patch or an archive", async (t) => {
  const sandbox = await open(t);
  await output(sandbox, WRITE_MASKED);
  const patch = { path: "masked.txt", moveTo: "moved.txt", diff: "@@\n-name\n+title\n" };
  await assert.rejects(sandbox.createEditor().updateFile(patch), /mask/);
  await assert.rejects(sandbox.persistWorkspace(), /masked/);
  assert.equal(await output(sandbox, "grep -c 1234 *"), "1\n");
});

test("the editor takes odd names, and spoils no file when it fails", async (t) => {
  const sandbox = await open(t, { entries: { binary: file(ALL_BYTES), text: file("a\n") } });
  const editor = sandbox.createEditor();
  const diff = "@@\n-a\n+b\n";
  for (const path of ODD_NAMES) {
    await editor.createFile({ path, diff: "+a\n+z\n" });
    await editor.updateFile({ path, moveTo: `moved/${path}`, diff });
    assert.equal((await sandbox.readFile({ path: `moved/${path}`, maxBytes: 3 })).toString(), "b\nz");
    assert.deepEqual(await sandbox.listDir({ path: "moved" }), [
      { name: path, path: `moved/${path}`, type: "file" },
    ]);
    await editor.deleteFile({ path: `moved/${path}` });
  }
  await assert.rejects(editor.createFile({ path: "text", diff: "+b\n" }), /already exists/);
  await assert.rejects(editor.updateFile({ path: "binary", diff }), /not UTF-8/);
  await assert.rejects(editor.updateFile({ path: "text", moveTo: "moved", diff }), /directory/);
  await assert.rejects(editor.deleteFile({ path: "missing" }), /not found/);
  await assert.rejects(editor.createFile({ path: "/tmp/x", diff: "+b\n" }), /escapes/);
  await assert.rejects(sandbox.readFile({ path: "missing" }), { code: "workspace_read_not_found" });
  assert.equal(await output(sandbox, "ls; cat text"), "binary\nmoved\ntext\na\n");
});

test("local sources are copied only from where the manifest allows", async (t) => {
  const folder = temporaryFolder(t);
  mkdirSync(`${folder}/tree`);
  writeFileSync(`${folder}/tree/bytes`, ALL_BYTES);
  symlinkSync("tree", `${folder}/link`);
  const entries = {
    "in/tree": { type: "local_dir", src: `${folder}/tree` },
    "one/file": { type: "local_file", src: `${folder}/tree/bytes` },
  };
  await assert.rejects(open(t, { entries }), /outside the current folder/);
  const sandbox = await open(t, { entries, extraPathGrants: [{ path: folder }] });
  for (const path of ["in/tree/bytes", "one/file"])
    assert.deepEqual(await sandbox.readFile({ path }), ALL_BYTES);
  assert.equal(await sandbox.pathExists(`${folder}/tree`), false);
  await assert.rejects(
    sandbox.materializeEntry({ path: "x", entry: { type: "local_dir", src: `${folder}/link` } }),
    /by a link/,
  );
});

test("a repository is cloned in the cell", async (t) => {
  const sandbox = await open(t);
  const commit = "git add .; git -c user.name=a -c user.email=a@example.com commit -qm a";
  const first = await output(
    sandbox,
    `git init -qb main /tmp/r; cd /tmp/r; mkdir d; echo 1 > d/n; ${commit}; git rev-parse HEAD; echo 2 > d/n; ${commit}`,
  );
  const clone = (path, rest) =>
    sandbox.materializeEntry({ path, entry: { type: "git_repo", repo: "file:///tmp/r", ...rest } });
  await clone("latest", { ref: "main" });
  await clone("old/part", { ref: first.trim(), subpath: "d" });
  assert.equal(await output(sandbox, "cat latest/d/n old/part/n"), "2\n1\n");
  await assert.rejects(clone("none", { ref: "missing" }), /cannot clone/);
});

test("what is not supported is refused by name", async (t) => {
  const client = newClient(t);
  const mount = { type: "mount", source: temporaryFolder(t), mountStrategy: { type: "local_bind" } };
  for (const [args, reason] of [
    [{ manifest: { entries: { data: mount } } }, /the mount at "data"/],
    [{ manifest: { users: [{ name: "bob" }] } }, /users/],
    [{ manifest: { entries: { a: file("", { group: { name: "staff" } }) } } }, /group/],
    [{ manifest: { extraPathGrants: [{ path: "/data", hostPath: mount.source }] } }, /hostPath/],
    [{ manifest: { root: "/usr" } }, /not writable/],
    [{ options: { image: "debian" } }, /options.image/],
    [{ snapshot: { type: "local" } }, /baseDir/],
  ]) {
    await assert.rejects(client.create(args), reason);
  }
  await assert.rejects((await client.create()).exec({ cmd: "id", runAs: "root" }), /runAs/);
});

test("a command outlasts a turn, until it is interrupted or stopped", async (t) => {
  const sandbox = await open(t);
  const { sessionId } = await sandbox.exec({ cmd: "exec sleep 98$((1))", yieldTimeMs: 0 });
  await sandbox.exec({ cmd: "sleep 982", yieldTimeMs: 0 });
  await until(() => isRunning(sandbox.session, "sleep 981"));
  assert.match(
    await sandbox.writeStdin({ sessionId, chars: "a", yieldTimeMs: 0 }),
    /running.*input is closed/s,
  );
  assert.match(await sandbox.writeStdin({ sessionId, chars: "\x03", yieldTimeMs: 60_000 }), /code 130/);
  assert.match(await sandbox.writeStdin({ sessionId }), /no running command/);
  assert.ok(await isRunning(sandbox.session, "sleep 982"));
  await sandbox.stop();
  assert.equal(await isRunning(sandbox.session, "sleep 982"), false);
});

test("the model is told of a timeout, of long output and of a command that cannot start", async (t) => {
  const sandbox = await newClient(t, {}, { limits: { timeout: "1s" } }).create();
  const late = await sandbox.exec({ cmd: "echo begun; sleep 987", yieldTimeMs: 2 ** 40 });
  assert.deepEqual([late.exitCode, late.stdout], [124, "begun\n"]);
  assert.match(late.output, /^begun\nagentbox: reached limits.timeout/);
  const long = await output(sandbox, "head -c 3000000 /dev/zero; echo end");
  assert.match(long.replaceAll("\0", ""), /^agentbox: the first 1951428 characters were cut\nend\n$/);
  assert.match(await sandbox.execCommand({ cmd: "true", workdir: "missing" }), /code 126.*cannot enter/s);
  assert.match(await sandbox.execCommand({ cmd: "a\0b" }), /code 126/);
  assert.match(await sandbox.execCommand({ cmd: "echo $0", shell: "sh" }), /Output:\nsh\n$/);
});

test("a server in the background is reached through a forwarded port", async (t) => {
  const sandbox = await open(t, { entries: { page: file("served") } });
  await output(sandbox, "python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &");
  await until(async () => (await output(sandbox, ": </dev/tcp/127.0.0.1/8000")) === "");
  const { host, port } = await sandbox.resolveExposedPort(8000);
  assert.equal(await (await fetch(`http://${host}:${port}/page`)).text(), "served");
  assert.equal((await sandbox.resolveExposedPort(8000)).port, port);
});

test("an idle session is replaced, with its files and the manifest's variables", async (t) => {
  const manifest = { root: "/workspace/job", entries: { a: file("kept ") }, environment: { B: "too" } };
  const sandbox = await newClient(t, {}, SOON_IDLE).create({ manifest });
  await until(() => sandbox.session.closed);
  assert.match(await output(sandbox, "cat a; echo $B"), /^kept too\nagentbox: .*limits.session_idle/);
});
