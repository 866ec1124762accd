// Written by scripts/generate from the schema in src/model. Do not edit it.

import type { Data, Entries, OutputCallback, Path, ReviewCallback, SecretCallback, Size, Time, Tool, ViolationCallback } from "../types.js";

export interface Job {
  source?: Data | undefined;
  argv?: readonly string[] | undefined;
  /** For the program that the source becomes. */
  args?: readonly string[] | undefined;
  language?: string | undefined;
  env?: Entries<string> | undefined;
  /** Standard input. Without it, the program reads end of file. */
  input?: Data | undefined;
  /** Put under /workspace first. */
  files?: Entries<Data> | undefined;
  /** Replaces the policy's for this call. */
  timeout?: Time | undefined;
  /** The compiler's own. By default the same as the program's. */
  compileTimeout?: Time | undefined;
  /** In the cell. By default the working folder, which is usually /workspace. */
  cwd?: string | undefined;
  /** Who to run as, where the policy's user is root: NAME or UID, with any :GROUP. */
  user?: string | undefined;
  /** Host paths to show read-only, each as PATH or PATH:AT. */
  read?: Path | readonly Path[] | undefined;
  /** Host folders that get what is written in them, each as PATH or PATH:AT. */
  write?: Path | readonly Path[] | undefined;
  /** A folder of the host that is never changed, as PATH:AT or at /workspace. See Result.changes. */
  overlay?: Path | undefined;
  /** Standard output, for Result.passed. It never enters a cell. */
  expected?: Data | undefined;
  /** Ignore white space at the ends of lines, take any run of it for any other, compare bytes, or do as for tokens and let decimals differ by a millionth. */
  compare?: "lines" | "tokens" | "exact" | "numbers" | undefined;
  /** All three streams are one terminal, of these rows and columns. */
  terminal?: boolean | Terminal | undefined;
  /** Gets the text as it arrives, uncut, on the thread or event loop that waits for the call. */
  onStdout?: OutputCallback | undefined;
  onStderr?: OutputCallback | undefined;
  /** Gets each violation the first time that it happens, where the output callbacks run. */
  onViolation?: ViolationCallback | undefined;
  keepInputOpen?: boolean | undefined;
  /** The agent's name, for the log and incidents */
  agent?: string | undefined;
  /** The tenant's name */
  tenant?: string | undefined;
  /** The task's name */
  task?: string | undefined;
  /** The agent's version. Each has a standing of its own */
  agentVersion?: string | undefined;
  /** A registered tool. The call gets only what its manifest declares */
  tool?: string | undefined;
}

export interface SandboxOptions {
  /** Modules that the warm interpreter imports before any call. */
  preload?: readonly string[] | undefined;
  /** The cells' interpreter. By default, the python3 on PATH. */
  python?: Path | undefined;
  /** Cells of each kind kept ready. */
  spareCells?: number | undefined;
  /** The most calls and sessions that run at once. Others queue. */
  maxCells?: number | undefined;
  /** Gets each part of the policy that this host cannot fully enforce. */
  onWarning?: OutputCallback | undefined;
  /** Gets the violations of every call. */
  onViolation?: ViolationCallback | undefined;
  /** A call that cannot be recorded is refused. */
  auditLog?: Path | AuditLog | undefined;
  /** Where incidents go. */
  webhook?: Webhook | undefined;
  /** A socket for incidents, such as /dev/log. */
  syslog?: Path | undefined;
  /** Only one call will be made, so nothing is built ahead. */
  singleCall?: boolean | undefined;
  /** A function for each of the policy's secrets that has no other source. */
  secrets?: Entries<SecretCallback> | undefined;
  /** Says whether code that the scan has flagged may run. */
  review?: ReviewCallback | undefined;
}

export interface SessionOptions {
  /** Host paths to show read-only, each as PATH or PATH:AT. */
  read?: Path | readonly Path[] | undefined;
  /** Host folders that get what is written in them, each as PATH or PATH:AT. */
  write?: Path | readonly Path[] | undefined;
  /** A folder of the host that is never changed, as PATH:AT or at /workspace. */
  overlay?: Path | undefined;
  env?: Entries<string> | undefined;
  /** Who to run as, where the policy's user is root. */
  user?: string | undefined;
  /** Functions of the host that the session's Python can call. */
  tools?: Entries<Tool> | undefined;
  /** Gets the violations of every step and background process. */
  onViolation?: ViolationCallback | undefined;
  /** The agent's name, for the log and incidents */
  agent?: string | undefined;
  /** The tenant's name */
  tenant?: string | undefined;
  /** The task's name */
  task?: string | undefined;
  /** The agent's version. Each has a standing of its own */
  agentVersion?: string | undefined;
  /** A registered tool. The call gets only what its manifest declares */
  tool?: string | undefined;
}

export interface GradeOptions {
  language?: string | undefined;
  /** The answer is a model's reply, in which the code is to be found. */
  isReply?: boolean | undefined;
  stopAtFailure?: boolean | undefined;
  /** Python tests that need the answer's own process run in it. Otherwise they are refused. */
  allowSharedProcess?: boolean | undefined;
  /** For each case. */
  timeout?: Time | undefined;
  /** For each case. */
  memory?: Size | undefined;
  compare?: "lines" | "tokens" | "exact" | "numbers" | undefined;
  tolerance?: number | undefined;
  compileTimeout?: Time | undefined;
  /** For the answer, and for tests that are source. */
  files?: Entries<Data> | undefined;
  env?: Entries<string> | undefined;
  /** The agent's name, for the log and incidents */
  agent?: string | undefined;
  /** The tenant's name */
  tenant?: string | undefined;
  /** The task's name */
  task?: string | undefined;
  /** The agent's version. Each has a standing of its own */
  agentVersion?: string | undefined;
  /** A registered tool. The call gets only what its manifest declares */
  tool?: string | undefined;
}

export interface DiffOptions {
  /** Include the contents of binary files, which `git apply` needs. By default true. */
  binary?: boolean | undefined;
}

export interface ApplyOptions {
  /** Also write hooks and settings, which git would run on the host. */
  gitSettings?: boolean | undefined;
  /** Changes to skip, as patterns like those of filesystem.hide. */
  leave?: readonly string[] | undefined;
  /** Also apply the changes to files that git ignores. */
  ignored?: boolean | undefined;
}

export interface Terminal {
  rows?: number | undefined;
  columns?: number | undefined;
}

export interface AuditLog {
  path?: Path | undefined;
  /** An Ed25519 private key in PEM, to sign each record. */
  key?: Path | undefined;
  /** How code, input, output, files and variables are recorded. */
  content?: "full" | "hashes" | undefined;
  rotateAt?: Size | undefined;
}

export interface Webhook {
  url?: string | undefined;
  /** Signs each request. */
  secret?: string | undefined;
  /** Certificates in PEM, trusted in place of the system's. */
  ca?: Path | undefined;
}
