import { type Policy, PolicyError, type Session, type SessionOptions } from "../index.js";
import { hostPlaces, overlayPlace } from "./places.js";

const MOST_LISTED = 20;
const PROGRAMS = ["python3", "node", "gcc", "g++", "go", "java", "rustc", "make", "git", "rg"];
const INVENTORY_SCRIPT = 'pwd; for name; do command -v "$name" >/dev/null && echo "$name"; done; true';

/** What only the cell can say about itself. */
export interface Inventory {
  folder: string;
  programs: readonly string[];
  unenforced: readonly string[];
}

export async function takeInventory(session: Session): Promise<Inventory> {
  const result = await session.exec(["bash", "-c", INVENTORY_SCRIPT, "bash", ...PROGRAMS]).catch((error) => {
    if (!(error instanceof PolicyError)) throw error; // A tool's manifest may allow no such command.
  });
  const [folder = "/workspace", ...programs] = result?.ok ? result.stdout.trimEnd().split("\n") : [];
  return { folder, programs, unenforced: result?.enforced.unenforced ?? [] };
}

function listed(items: readonly string[]): string {
  const more = items.length > MOST_LISTED ? ` and ${items.length - MOST_LISTED} more` : "";
  return items.slice(0, MOST_LISTED).join(", ") + more;
}

function size(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

function sentences(...parts: unknown[]): string {
  return parts.filter(Boolean).join(" ");
}

function describeFiles(policy: Policy, options: SessionOptions, folder: string): string {
  const overlay = overlayPlace(options);
  const read = listed(hostPlaces("read", policy, options));
  const write = listed(hostPlaces("write", policy, options));
  return sentences(
    `The working folder is ${folder}.`,
    overlay && `${overlay} is a copy of the user's folder; the user reviews your changes to it.`,
    read && `Read-only inputs: ${read}.`,
    write && `The user gets what you write in: ${write}.`,
  );
}

function describeLimits(policy: Policy, unenforced: readonly string[]): string {
  const inMemory = policy.filesystem?.storage === "memory" && policy.limits?.memory !== null;
  const wordings: Record<string, (value: number) => string> = {
    timeout: (seconds) => `${seconds} s for each command`,
    cpu_time: (seconds) => `${seconds} s of CPU time in all`,
    memory: (bytes) => `${size(bytes)} of memory`,
    disk: (bytes) => `${size(bytes)} of files${inMemory ? " (which also use memory)" : ""}`,
    cpus: (count) => `${count} CPU${count === 1 ? "" : "s"}`,
    processes: (count) => `${count} processes and threads`,
  };
  const limits = Object.entries(policy.limits ?? {}).flatMap(([key, value]) =>
    typeof value === "number" && !unenforced.includes(key) ? (wordings[key]?.(value) ?? []) : [],
  );
  return sentences(
    limits.length > 0 && `Limits: ${limits.join(", ")}.`,
    policy.scan?.mode === "block" && "Code is scanned first, and may be blocked.",
  );
}

/** A rule's paths are left out, since a webhook's path is a secret. */
function describeNetwork(policy: Policy): string {
  const hosts = [policy.network?.allow ?? []].flat().map((rule) => {
    if (typeof rule === "string") return rule;
    const methods = [rule.methods ?? []].flat().join("/");
    return sentences(rule.host, methods && `(${methods} only)`, rule.paths?.length && "(some paths)");
  });
  if (hosts.length === 0) return "There is no network.";
  const names = listed([...new Set(hosts)]);
  return `The network reaches only these hosts, over HTTPS unless another protocol is shown: ${names}.`;
}

/** Tells a model what its sandbox allows and has. */
export function describe(policy: Policy, options: SessionOptions, inventory: Inventory): string {
  const mayBeNarrowed =
    options.tool ||
    options.tenant ||
    policy.provisional?.store ||
    [policy.isolation].flat().includes("remote");
  return [
    describeFiles(policy, options, inventory.folder),
    describeLimits(policy, inventory.unenforced),
    describeNetwork(policy),
    mayBeNarrowed && "This task may be allowed less than that.",
    inventory.programs.length > 0 && `Programs include ${inventory.programs.join(", ")}.`,
  ]
    .filter(Boolean)
    .join("\n");
}
