import type { SandboxExecResult } from "@openai/agents-core/sandbox";
import { truncateOutput } from "@openai/agents-core/sandbox/internal";
import type { Call, Job, Result, Session } from "../../index.js";
import { notesOn, withNotes } from "../notes.js";

const MOST_UNREAD = 1 << 20;
const LONGEST_TIMER = 2 ** 31 - 1;

export type Update = Omit<SandboxExecResult, "wallTimeSeconds" | "sessionId">;

/** The end of the text that has come since it was last taken. */
class Unread {
  #text = "";
  #length = 0;

  add(text: string): void {
    this.#text += text;
    this.#length += text.length;
    if (this.#text.length > 2 * MOST_UNREAD) this.#text = this.#text.slice(-MOST_UNREAD);
  }

  take(): string {
    const text = this.#text.slice(-MOST_UNREAD);
    const dropped = this.#length - text.length;
    this.#text = "";
    this.#length = 0;
    return dropped > 0 ? `agentbox: the first ${dropped} characters were cut\n${text}` : text;
  }
}

/** A command that may outlast a turn. It is still held to limits.timeout. */
export class Command {
  readonly #call: Call;
  readonly #hasTerminal: boolean;
  readonly #unread = { output: new Unread(), stdout: new Unread(), stderr: new Unread() };
  readonly #ended: Promise<Result>;

  constructor(session: Session, job: Job, hasTerminal: boolean) {
    const keep = (stream: Unread) => (text: string) => {
      stream.add(text);
      this.#unread.output.add(text);
    };
    this.#hasTerminal = hasTerminal;
    this.#call = session.start({
      ...job,
      terminal: hasTerminal,
      keepInputOpen: hasTerminal,
      onStdout: keep(this.#unread.stdout),
      onStderr: keep(this.#unread.stderr),
    });
    this.#ended = this.#call.wait();
    this.#ended.catch(() => {}); // The next update gets the error.
  }

  /** Gives notes for the model, if the text could not be typed. */
  async type(text: string): Promise<string[]> {
    if (this.#hasTerminal) {
      // A program that reads nothing must not hold up the turn.
      this.#call.write(text).catch(() => {});
    } else if (text === "\x03") {
      await this.#call.signal("SIGINT");
    } else {
      return ["this command's input is closed; start it with tty=true to write to it."];
    }
    return [];
  }

  /** The output since the last update, once the command ends or the time has passed. */
  async update(milliseconds: number, mostTokens: number | undefined, notices: string[]): Promise<Update> {
    let timer: NodeJS.Timeout | undefined;
    const waited = new Promise<undefined>((resolve) => {
      timer = setTimeout(() => resolve(undefined), Math.min(milliseconds, LONGEST_TIMER));
    });
    const result = await Promise.race([this.#ended, waited]).finally(() => clearTimeout(timer));
    const notes = [...notices, ...(result ? notesOn(result) : [])];
    const { text, originalTokenCount } = truncateOutput(this.#unread.output.take(), mostTokens);
    return {
      output: withNotes(text, notes),
      stdout: this.#unread.stdout.take(),
      stderr: withNotes(this.#unread.stderr.take(), notes),
      exitCode: result?.exitStatus,
      originalTokenCount,
    };
  }

  kill(): Promise<void> {
    return this.#call[Symbol.asyncDispose]();
  }
}
