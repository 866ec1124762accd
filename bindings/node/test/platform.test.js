// Secrets, reviews, records and tools. Node carries its own OpenSSL, SQLite and zlib, which these must not mix up
// with the system's.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { test } from "node:test";
import { deflateSync } from "node:zlib";
import { notesOn } from "../dist/integrations/notes.js";
import { deferred, folderWith, open } from "./support.js";

const WITH_A_SECRET = { secrets: { KEY: { file: true } } };

test("a secret from a function reaches its server, and never the code", async (t) => {
  const folder = folderWith(t);
  const certificate =
    "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=a -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", certificate.split(" "), { cwd: folder, stdio: "ignore" });
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(`${folder}/${name}`));
  const server = createServer({ key, cert }, (request, reply) =>
    reply.end(`${request.headers.authorization.length}`),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const host = `127.0.0.1:${server.address().port}`;
  const policy = {
    network: { allow: [{ host, internal: true }], upstream_ca: `${folder}/cert` },
    secrets: { KEY: { hosts: [host] } },
  };
  const box = open(t, policy, { secrets: { KEY: async ({ agent }) => `the-secret-of-${agent}` } });
  const session = await box.session({ agent: "ab" });
  const curl = `curl -s --noproxy '' https://${host}`;
  const command = `echo $KEY; ${curl} -H "Authorization: $KEY"`;
  const result = await session.shell(command);
  assert.match(result.stdout, /\n16$/);
  assert.doesNotMatch(result.stdout, /the-secret/);
  assert.deepEqual(result.requests[0].secrets, ["KEY"]);
  const unlisted = await session.shell(`${curl} -H "Authorization: none" -H "X-Key: $KEY"`);
  assert.match(notesOn(unlisted).join(), /placeholder was sent/);
  await session.tighten([]);
  assert.equal((await session.shell(command)).requests[0].allowed, false);
});

test("a secret is masked in output and files", async (t) => {
  const box = open(t, WITH_A_SECRET, { secrets: { KEY: () => "a-long-secret-value" } });
  const result = await box.exec(["sh", "-c", "tee out </config/KEY"]);
  assert.deepEqual([result.stdout, result.outputMasked, result.filesMasked], ["*".repeat(19), true, ["out"]]);
});

test("a secret's function that fails, or never answers, refuses only its own call", async (t) => {
  const abort = new AbortController();
  const functions = {
    fails: () => Promise.reject(new Error("no vault")),
    forgets: () => {},
    hangs: () => {
      abort.abort();
      return deferred();
    },
    works: () => "a-long-secret-value",
  };
  const box = open(t, WITH_A_SECRET, { secrets: { KEY: ({ task }) => functions[task]() } });
  await assert.rejects(box.run("", { task: "fails" }), /secrets\.KEY: Error: no vault/);
  await assert.rejects(box.run("", { task: "forgets" }), /must give a string, not undefined/);
  await assert.rejects(box.run("", { task: "hangs", signal: abort.signal }), { name: "AbortError" });
  assert.ok((await box.run("", { task: "works" })).ok);
});

test("a review decides whether flagged code runs, and may itself make calls", async (t) => {
  const review = async ({ source, scan, task }) => {
    assert.deepEqual([source.slice(0, 9), scan.findings[0].category], ["import os", "subprocess"]);
    return JSON.parse((await box.run(`print('${task}')`)).stdout);
  };
  const box = open(t, { scan: { mode: "flag" } }, { review });
  const run = (task) => box.run("import os; os.system('true')", { task });
  const results = await Promise.all([...Array(10).fill("true"), "false"].map(run));
  assert.deepEqual(
    results.map((result) => result.outcome),
    [...Array(10).fill("exited"), "blocked"],
  );
  await assert.rejects(run("1"), /expected true or false/);
});

test("a sandbox and a session hear of violations before the call resolves", async (t) => {
  const heard = [];
  const box = open(t, {}, { onViolation: ({ target }) => heard.push(`box ${target}`) });
  await box.run("open('/usr/a', 'w')");
  assert.deepEqual(heard.splice(0), ["box /usr/a"]);
  const session = await box.session({ onViolation: ({ target }) => heard.push(`session ${target}`) });
  await session.run("open('/usr/b', 'w')");
  assert.deepEqual(heard, ["session /usr/b", "box /usr/b"]);
});

test("a sandbox's onViolation that throws is a warning, and not the end of the process", async (t) => {
  const warned = once(process, "warning");
  const box = open(t, {}, { onViolation: () => Promise.reject(new Error("no pager")) });
  assert.equal((await box.run("open('/usr/a', 'w')")).violations.length, 1);
  assert.match((await warned)[0].detail, /no pager/);
});

test("a secret that is given in the wrong place stays out of the error", async (t) => {
  const isDiscreet = (error) => error.name === "PolicyError" && !error.stack.includes("sk-live");
  for (const secrets of ["sk-live", ["sk-live"], { KEY: "sk-live" }, { KEY: { value: "sk-live" } }]) {
    assert.throws(() => open(t, WITH_A_SECRET, { secrets }), isDiscreet);
  }
});

test("a registered tool narrows a call", async (t) => {
  const box = open(t);
  assert.equal(
    (await box.registerTool({ name: "brief", limits: { timeout: "100ms" }, allow: "a.test" })).length,
    1,
  );
  assert.equal((await box.run("while True: pass", { tool: "brief" })).outcome, "timeout");
});

test("the audit log is signed, and the store of agents is kept", async (t) => {
  const encoding = {
    privateKeyEncoding: { type: "pkcs8", format: "pem" },
    publicKeyEncoding: { type: "spki", format: "pem" },
  };
  const { privateKey, publicKey } = generateKeyPairSync("ed25519", encoding);
  const folder = folderWith(t, { "key.pem": privateKey, "key.pub": publicKey });
  const policy = { provisional: { store: `${folder}/agents.db`, promote_after: 1 } };
  const box = open(t, policy, { auditLog: { path: `${folder}/log`, key: `${folder}/key.pem` } });
  const { callId } = await box.run("", { agent: "a" });
  await box.close();
  assert.ok(readFileSync(`${folder}/log`, "utf8").includes(callId));
  const command = (...words) =>
    execFileSync(`${import.meta.dirname}/../../../.venv/bin/agentbox`, words, { encoding: "utf8" });
  command("audit", "verify", `${folder}/log`, "--key", `${folder}/key.pub`);
  assert.match(command("agents", "list", `${folder}/agents.db`), /trusted/);
});

test("a binary patch is one that git applies", async (t) => {
  const bytes = Buffer.concat([randomBytes(50_000), Buffer.alloc(200_000)]);
  const { changes } = await open(t).exec(["sh", "-c", "cat >binary"], {
    input: bytes,
    overlay: folderWith(t),
  });
  const folder = folderWith(t);
  execFileSync("git", ["apply"], { cwd: folder, input: await changes.diff() });
  assert.ok(readFileSync(`${folder}/binary`).equals(bytes));
});

test("a data set's compressed tests are read", async (t) => {
  // As LiveCodeBench has them: JSON, in a pickle, compressed, in base64.
  const tests = Buffer.from(
    JSON.stringify([{ input: "1".repeat(200_000), output: "200000", testtype: "stdin" }]),
  );
  const size = Buffer.from(Uint32Array.of(tests.length).buffer);
  const pickle = Buffer.concat([Buffer.from([0x80, 4, 0x58]), size, tests, Buffer.from(".")]);
  const row = { public_test_cases: "[]", private_test_cases: deflateSync(pickle).toString("base64") };
  assert.equal((await open(t).grade("print(len(input()))", row)).passed, true);
});
