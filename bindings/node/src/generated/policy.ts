// Written by scripts/generate from the schema in src/model. Do not edit it.

import type { Size, Time } from "../types.js";

export interface Policy {
  version?: 1;
  preset?: "default" | "strict" | "large" | "task";
  /** The level of isolation, or several to try in turn. */
  isolation?: "container" | "process" | "gvisor" | "microvm" | "wasm" | "remote" | readonly ("container" | "process" | "gvisor" | "microvm" | "wasm" | "remote")[];
  /** Run Python as a fork of a clean interpreter that is already running. */
  warm?: boolean;
  /** Who programs run as: `"sandbox"`, `"root"`, or a user of the image. */
  user?: string;
  /** With `"root"`, start programs as the image's own user, and with no image as `"sandbox"`. Giving `user` turns it off. */
  image_user?: boolean;
  /** Let programs trace the cell's other programs, as gdb and strace do. */
  debuggers?: boolean;
  /** What one cell may use. */
  limits?: Limits;
  /** What a cell sees of the host, and may execute. */
  filesystem?: Filesystem;
  /** Which blocked attempts are reported. */
  observe?: Observe;
  /** Variables for every program. */
  environment?: Readonly<Record<string, string>>;
  /** A new language, or changes to a built-in one. */
  languages?: Readonly<Record<string, Language>>;
  /** What a cell may reach, through the proxy. */
  network?: Network;
  /** Where a secret's value comes from. A policy never holds it. */
  secrets?: Readonly<Record<string, Secret>>;
  /** Text that may not leave a cell. */
  data_loss?: DataLoss;
  /** What code may install. */
  packages?: Packages;
  /** Reading code before it runs. */
  scan?: Scan;
  /** Raises the level and turns on the scan, once `tier` or `may` is set. */
  risk?: Risk;
  /** What holds for an agent until it is trusted. */
  provisional?: Provisional;
  /** A tenant's quota. The name `*` stands for each of the rest. */
  tenants?: Readonly<Record<string, Quota>>;
  /** For the `microvm` level. */
  microvm?: Microvm;
  /** For the `remote` level. */
  remote?: Remote;
}

export interface Manifest {
  version?: 1;
  name?: string;
  read?: string | readonly (string)[];
  write?: string | readonly (string)[];
  user?: string;
  writable_root?: boolean;
  debuggers?: boolean;
  allow?: string | NetworkRule | readonly (string | NetworkRule)[];
  secrets?: string | readonly (string)[];
  programs?: string | readonly (string)[];
  packages?: string | readonly (string)[];
  tier?: number | "none" | null;
  may?: string | readonly (string)[];
  limits?: Limits;
}

export interface Limits {
  /** Time from the program's start. Past it, the outcome is `timeout`. */
  timeout?: Time | null;
  /** CPU time. Past it, the outcome is `cpu_limit`. */
  cpu_time?: Time | null;
  /** The rate of CPU use, in cores. Past it, the program is slowed. */
  cpus?: number | "none" | null;
  /** Memory, with files, pipes and socket buffers. Past it, the outcome is `out_of_memory`. */
  memory?: Size | null;
  /** All the writable places together. Past it, a write fails with `ENOSPC`. */
  disk?: Size | null;
  /** Reads from the host's disks. Past it, the program is slowed. */
  disk_io?: Size | null;
  /** Processes and threads. Past it, making one fails with `EAGAIN`. */
  processes?: number | "none" | null;
  /** Descriptors of each process. Past it, opening one fails with `EMFILE`. */
  open_files?: number | "none" | null;
  /** Each captured stream. Past it, the result is `truncated`. */
  output?: Size | null;
  /** How long a session may go unused before it is closed. */
  session_idle?: Time | null;
  /** How long a session may last in all. */
  session_lifetime?: Time | null;
  /** Refuse to run on a host where no cgroup can hold the limits. */
  require_cgroups?: boolean;
  /** An empty delegated cgroup for the cells. By default, `$AGENTBOX_CGROUP`. */
  cgroup?: string | null;
  /** Let a host process that is alone in its cgroup be moved to a child of it. */
  move_to_leaf?: boolean;
}

export interface Filesystem {
  /** Host paths to show read-only, each as `PATH` or `PATH:AT`. */
  read?: string | readonly (string)[];
  /** Patterns for what is left out of inputs and overlays. */
  hide?: string | readonly (string)[];
  /** Whether the program has `/proc`. */
  proc?: boolean;
  /** Which programs may be executed: any, or only the one that the call starts. */
  execute?: "all" | "runtime";
  /** What else may be executed under `"runtime"`: names on `PATH`, or whole paths. */
  programs?: string | readonly (string)[];
  /** In place of the host's runtimes: a stored image's name, a root folder, an OCI layout or an archive. */
  image?: string | null;
  /** The most that the image may take when unpacked. */
  image_size?: Size;
  /** Make the image writable, copy-on-write. The changes are destroyed with the cell. */
  writable_root?: boolean;
  /** Where the files that a cell writes are kept. */
  storage?: "memory" | "disk";
  /** Host folders that get what a cell writes in them, each as `PATH` or `PATH:AT`. */
  write?: string | readonly (string)[];
}

export interface Observe {
  /** Report blocked attempts. Without it, only limits are reported. */
  enabled?: boolean;
  /** Also report attempts to read sensitive paths. */
  reads?: boolean;
  /** Kill the cell at the first violation of this severity or worse. */
  stop_on?: "never" | "low" | "high" | "critical";
}

export interface Language {
  /** The name under which the source is saved. */
  file?: string;
  /** The compiler's command, with `{source}` and `{build}`. */
  compile?: readonly (string)[];
  /** The command that runs the program. */
  run?: readonly (string)[];
  /** More host paths that the runtime needs. */
  expose?: string | readonly (string)[];
  /** Packages or paths that source may import. They are fetched and built once. */
  libraries?: string | readonly (string)[];
}

export interface Network {
  /** The hosts that code may reach. With none, there is no network. */
  allow?: string | NetworkRule | readonly (string | NetworkRule)[];
  /** A PEM file of authorities that are trusted beside the system's. */
  upstream_ca?: string | null;
  /** A proxy for all traffic, as `http://HOST:PORT`. */
  upstream_proxy?: string | null;
  /** The host's variable that holds `USER:PASSWORD` for that proxy. */
  upstream_login_env?: string | null;
  /** Requests a second from one cell. Past it, they are slowed. */
  rate?: number | "none" | null;
  /** One cell's connections to servers at once. Past it, requests wait. */
  connections?: number | "none" | null;
  /** All that one cell may send. */
  upload?: Size | null;
  /** All that one cell may receive. */
  download?: Size | null;
}

export interface Secret {
  /** The host's variable that holds the value. */
  from_env?: string | null;
  /** The host's file that holds the value. */
  from_file?: string | null;
  /** The hosts to which the proxy may send it. */
  hosts?: string | readonly (string)[];
  /** The headers in which the proxy puts it. */
  headers?: string | readonly (string)[];
  /** How long it can be used, from the start of each call or session. */
  ttl?: Time | null;
  /** Let the code read the value itself, as `/config/NAME`. */
  file?: boolean;
}

export interface DataLoss {
  /** The built-in kinds of text that may not leave a cell. */
  detect?: string | readonly (string)[];
  /** Your own kinds, as regular expressions in RE2's syntax. */
  patterns?: string | readonly (string)[];
  /** Also mask matches in output and returned files. */
  redact?: boolean;
}

export interface Packages {
  /** The packages that the scan lets code install. */
  approved?: string | readonly (string)[];
}

export interface Scan {
  /** Whether code is scanned before it runs, and refused for a finding. */
  mode?: "off" | "flag" | "block";
  /** What the scan does about code that starts a process. */
  subprocess?: "flag" | "block";
}

export interface Risk {
  /** The work's risk, from 1 to 3. */
  tier?: number | "none" | null;
  /** What the code may do: `read`, `write`, `network`, `install` or `outside_input`. */
  may?: string | readonly (string)[];
  /** The factors that need a scan, besides tiers 2 and 3. */
  scan?: string | readonly (string)[];
  /** The weakest level that is allowed for each factor. */
  isolation?: Readonly<Record<string, "container" | "process" | "gvisor" | "microvm" | "wasm" | "remote">>;
}

export interface Provisional {
  /** An SQLite file for each agent's standing. The rest of this table applies once it is set. */
  store?: string | null;
  /** Whether a provisional agent keeps the network and secrets. */
  network?: boolean;
  /** Clean calls in a row that make an agent trusted. With none, only a person promotes. */
  promote_after?: number | "none" | null;
  /** Refused attempts after which any agent is quarantined. */
  budget?: number | "none" | null;
  /** Caps `limits.timeout` for a provisional agent. */
  timeout?: Time | null;
  /** Caps `limits.cpus` for a provisional agent. */
  cpus?: number | "none" | null;
  /** Caps `limits.memory` for a provisional agent. */
  memory?: Size | null;
  /** Caps `limits.processes` for a provisional agent. */
  processes?: number | "none" | null;
}

export interface Quota {
  /** The rate of CPU use, for all of the tenant's cells together. */
  cpus?: number | "none" | null;
  /** Memory, for all of the tenant's cells together. */
  memory?: Size | null;
  /** Processes and threads, with each cell's init. */
  processes?: number | "none" | null;
  /** Calls and sessions at once. Others wait. */
  concurrency?: number | "none" | null;
}

export interface Microvm {
  /** Emulation is for tests, and is no boundary. */
  accelerator?: "kvm" | "emulated";
}

export interface Remote {
  /** The address of a host that runs `agentbox serve`. */
  url?: string;
  /** The variable of this host that holds the server's token. */
  token_env?: string;
  /** A PEM file of authorities, trusted in place of the system's. */
  ca?: string | null;
  /** Allow `http://` to an address that is not loopback. */
  insecure?: boolean;
}

export interface NetworkRule {
  /** A name, `*.name`, `*` or an address, with any `http://` or `tcp://` before it and any `:PORT` after. */
  host?: string;
  /** Allow only these methods. */
  methods?: string | readonly (string)[];
  /** Allow only these paths, each with all that is below it. */
  paths?: string | readonly (string)[];
  /** The name may lead to a private address, or to one of the host's own. */
  internal?: boolean;
  /** With `false`, TLS passes through unread. */
  inspect?: boolean;
  /** No internal address passes, even if the rule names it. */
  public_only?: boolean;
}
