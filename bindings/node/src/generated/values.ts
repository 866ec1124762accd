// Written by scripts/generate from the schema in src/model. Do not edit it.

export interface ResultFields {
  /** The program exited with 0. */
  readonly ok: boolean;
  /** The outcome as one number, in the manner of a shell. */
  readonly exitStatus: number;
  /** How the call ended, in a few words. */
  readonly summary: string;
  readonly outcome: "exited" | "signaled" | "timeout" | "cpu_limit" | "out_of_memory" | "compile_error" | "not_started" | "cancelled" | "stopped" | "blocked";
  /** For a job with `expected`: whether it is ok and printed that. */
  readonly passed: boolean | null;
  readonly exitCode: number | null;
  readonly signal: number | null;
  readonly startErrno: number | null;
  readonly stdoutBytes: Buffer;
  readonly stderrBytes: Buffer;
  readonly truncated: boolean;
  /** The last 4 KiB of what was cut from the stream. */
  readonly stdoutTail: Buffer;
  readonly stderrTail: Buffer;
  /** Guarded text has become `*` in a stream, the value, the error or a display. */
  readonly outputMasked: boolean;
  /** Regular files made or changed under /workspace. */
  readonly files: Readonly<Record<string, Buffer>>;
  readonly filesDeleted: ReadonlyArray<string>;
  /** The names that were not returned, each with the reason. */
  readonly filesOmitted: Readonly<Record<string, string>>;
  /** Those of `files` in which guarded text has become `*`. */
  readonly filesMasked: ReadonlyArray<string>;
  /** The permissions of each of `files`. */
  readonly fileModes: Readonly<Record<string, number>>;
  /** The folders that are new or hold `files`, with their permissions. */
  readonly folders: Readonly<Record<string, number>>;
  readonly usage: Usage;
  readonly enforced: Enforced;
  /** The most severe first. */
  readonly violations: ReadonlyArray<Violation>;
  /** Allowed or not, in the order that they ended. */
  readonly requests: ReadonlyArray<NetworkRequest>;
  /** How many requests came after the first 9,000 or so. Only the audit log has them. */
  readonly requestsOmitted: number;
  /** The call's name in the audit log and in incidents, if there are any. */
  readonly callId: string | null;
  /** If the code was scanned. */
  readonly scan: ScanReport | null;
  /** For a call with an overlay. */
  readonly changes: ChangesFields | null;
  /** For Python in a session: the repr of the last expression, unless that is None. */
  readonly value: string | null;
  /** The exception that ended such a step. */
  readonly error: CodeError | null;
  /** What such a step displayed. */
  readonly displays: ReadonlyArray<Readonly<Record<string, Buffer>>>;
  /** For each of `displays`, how many bytes of standard output came before it. */
  readonly displayOffsets: ReadonlyArray<number>;
  /** The interpreter has ended, in this step or since the last, and its variables are gone. */
  readonly stateLost: boolean;
}

export interface Grade {
  /** Every case passed. */
  readonly passed: boolean;
  /** The share of the cases that passed, from 0 to 1. */
  readonly score: number;
  /** The answer never shared a process with the tests. */
  readonly isolated: boolean;
  readonly cases: ReadonlyArray<GradedCase>;
  /** What the answer's cells were refused. */
  readonly violations: ReadonlyArray<Violation>;
}

export interface FileInfo {
  readonly name: string;
  readonly type: "file" | "folder" | "link" | "other";
  readonly mode: number;
  readonly size: number;
  readonly modified: Date;
}

export interface SecretRequest {
  readonly name: string;
  /** How many seconds the value must last. */
  readonly ttl: number | null;
  readonly agent: string;
  readonly tenant: string;
  readonly task: string;
}

export interface Usage {
  readonly wallSeconds: number;
  readonly cpuSeconds: number;
  readonly peakMemoryBytes: number;
}

export interface Enforced {
  readonly isolation: "container" | "process" | "gvisor" | "microvm" | "wasm" | "remote";
  /** One of cgroup-v2, cgroup-v1 and rlimit. */
  readonly limits: string;
  readonly namespaces: ReadonlyArray<string>;
  readonly seccomp: boolean;
  /** The kernel's Landlock version, or 0 if it was not used. */
  readonly landlock: number;
  /** The program was a fork of a running interpreter. */
  readonly warm: boolean;
  /** Keys of [limits] that this host could not hold. */
  readonly unenforced: ReadonlyArray<string>;
  /** Violations of every kind were reported, and not only limits. */
  readonly observed: boolean;
  /** The cell had a network, through the proxy. */
  readonly proxied: boolean;
  /** Of a microVM: kvm or emulated. Otherwise empty. */
  readonly accelerator: string;
  /** The digest of filesystem.image, or empty. */
  readonly image: string;
  /** The server's level, or empty. If it is set, the other fields are what the server reported. */
  readonly remoteIsolation: string;
  /** Programs could be root in the cell. */
  readonly root: boolean;
  /** The host had one uid for the cell, so changes of user and owner succeeded without effect. */
  readonly usersPretended: boolean;
  readonly writableRoot: boolean;
  readonly debuggers: boolean;
  /** Empty if files were in memory. Otherwise how limits.disk was held: exact, sampled or unlimited. */
  readonly disk: string;
  /** The places in the cell at which folders of the host were writable. */
  readonly write: ReadonlyArray<string>;
  /** What was written there counted toward limits.disk. */
  readonly diskCoversWrite: boolean;
}

export interface Violation {
  readonly kind: "syscall" | "write" | "read" | "network" | "data_leak" | "limit";
  /** The code chose it. It is one line, with no control characters. */
  readonly target: string;
  readonly severity: "low" | "high" | "critical";
  readonly count: number;
  /** What to do instead. None of it comes from the code. */
  readonly hint: string;
}

export interface NetworkRequest {
  /** One of https, http, tls and tcp. */
  readonly protocol: string;
  readonly host: string;
  readonly port: number;
  readonly method: string;
  readonly path: string;
  readonly allowed: boolean;
  /** Of the reply that the code got, or 0 for none. */
  readonly status: number;
  /** Why the request was refused or failed. */
  readonly reason: string;
  /** The names of the secrets that the proxy put in. */
  readonly secrets: ReadonlyArray<string>;
  readonly bytesSent: number;
  readonly bytesReceived: number;
  readonly seconds: number;
}

export interface ScanReport {
  readonly findings: ReadonlyArray<Finding>;
  readonly method: string;
  readonly rules: ReadonlyArray<"network" | "path" | "subprocess" | "install" | "obfuscation" | "resource" | "credential" | "unparsed">;
  readonly approved: boolean | null;
}

export interface ChangesFields {
  readonly folder: string;
  /** The work: nothing from .git, and nothing that git ignores. */
  readonly files: ReadonlyArray<Change>;
  readonly foldersAdded: ReadonlyArray<string>;
  readonly foldersDeleted: ReadonlyArray<string>;
  /** Changes that could not be returned: each name with the reason. */
  readonly omitted: Readonly<Record<string, string>>;
  /** The changed files that git ignores. They are applied only on request. */
  readonly ignored: ReadonlyArray<string>;
  readonly commits: ReadonlyArray<GitCommit>;
  readonly refs: ReadonlyArray<GitRef>;
  /** Changes to git's hooks and settings. They are applied only on request. */
  readonly gitSettings: ReadonlyArray<Change>;
  readonly staged: ReadonlyArray<string>;
  /** Paths for which a new commit or the index has a version that is neither the host's nor the diff's. */
  readonly notInDiff: ReadonlyArray<string>;
}

export interface CodeError {
  readonly name: string;
  readonly message: string;
  readonly traceback: string;
}

export interface GradedCase {
  /** Its number from 1, or the name of a test function. */
  readonly name: string;
  readonly verdict: "passed" | "wrong_answer" | "runtime_error" | "compile_error" | "timeout" | "out_of_memory" | "output_limit" | "blocked" | "skipped";
  /** One line. It may quote the tests, so keep it from a model that is in training. */
  readonly reason: string;
}

export interface Finding {
  readonly category: "network" | "path" | "subprocess" | "install" | "obfuscation" | "resource" | "credential" | "unparsed";
  /** What scan.mode = "block" does about it. */
  readonly action: "flag" | "block";
  readonly line: number;
  /** One line. It may quote the code, but never a credential. */
  readonly reason: string;
  readonly hint: string;
}

export interface Change {
  readonly kind: "added" | "modified" | "deleted";
  /** The code chose it. */
  readonly path: string;
  readonly before: ChangeVersion | null;
  readonly after: ChangeVersion | null;
  /** The host has changed, moved or deleted the file since the cell was made. */
  readonly conflict: boolean;
}

export interface GitCommit {
  readonly repository: string;
  readonly id: string;
  readonly author: string;
  readonly subject: string;
}

export interface GitRef {
  readonly repository: string;
  readonly name: string;
  /** Empty if there was no such ref. */
  readonly before: string;
  /** Empty if the cell has deleted it. */
  readonly after: string;
  readonly conflict: boolean;
}

export interface ChangeVersion {
  /** The content, or a link's target. Null for a large file of the host. */
  readonly data: Buffer | null;
  readonly mode: number;
  readonly isLink: boolean;
}
