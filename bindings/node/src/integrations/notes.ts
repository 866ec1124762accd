import type { Result, Violation } from "../index.js";

const MOST_BLOCKED_NOTES = 10;

/** The status of a command that was not given to a cell, such as one with a NUL. */
export const REFUSED = 126;

function describeBlocked({ kind, target, severity, count, hint }: Violation): string {
  return `blocked ${kind} ${target} (${severity}${count > 1 ? `, ${count} times` : ""}). ${hint}`;
}

/** A withheld secret is no incident, but nothing else would explain the server's refusal. */
function isWorthTelling({ kind, severity, target }: Violation): boolean {
  return kind !== "limit" && (severity !== "low" || (kind === "network" && target.startsWith("secret ")));
}

/** What a model cannot tell from a command's own output: what was blocked, and which limit it reached. */
export function notesOn(result: Result): string[] {
  const blocked = result.violations.filter(isWorthTelling);
  const limits = result.violations.filter(({ kind }) => kind === "limit");
  const notes = [
    ...blocked.slice(0, MOST_BLOCKED_NOTES).map(describeBlocked),
    // The host may have named the limit on standard error, as it killed the program.
    ...limits.map(({ target, hint }) =>
      result.stderr.endsWith(` ${target}\n`) ? hint : `reached ${target}. ${hint}`,
    ),
  ];
  const isExplained = limits.length > 0 && ["timeout", "cpu_limit", "out_of_memory"].includes(result.outcome);
  if (result.outcome !== "exited" && !isExplained) notes.push(`the program ${result.summary}`);
  if (result.outputMasked) notes.push("sensitive text in the output was replaced with *");
  return notes;
}

/** Puts each note on a line of its own, after the output. */
export function withNotes(output: string, notes: readonly string[]): string {
  if (notes.length === 0) return output;
  const separator = output === "" || output.endsWith("\n") ? "" : "\n";
  return output + separator + notes.map((note) => `agentbox: ${note}\n`).join("");
}
