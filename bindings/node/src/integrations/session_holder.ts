import { type Policy, PolicyError, Sandbox, type Session, type SessionOptions } from "../index.js";
import { describe, type Inventory, takeInventory } from "./description.js";
import { renew } from "./renewal.js";

/** With no policy, a model gets room for ordinary work, which the default limits lack. */
export function toSandbox(given: Sandbox | Policy = { preset: "large" }): Sandbox {
  return given instanceof Sandbox ? given : new Sandbox(given);
}

/** Keeps one session for an adapter, and replaces it if it ends for being idle. */
export class SessionHolder {
  readonly policy: Policy;
  readonly options: SessionOptions;
  readonly #box: Sandbox;
  readonly #ownsBox: boolean;
  #opened: { session: Session; inventory: Inventory } | undefined;
  #opening: Promise<void> | undefined;
  #notices: string[] = [];
  #isClosed = false;

  constructor(given: Sandbox | Policy | undefined, options: SessionOptions) {
    this.#box = toSandbox(given);
    this.#ownsBox = this.#box !== given;
    this.policy = this.#box.policy;
    this.options = options;
  }

  /** The latest session, even if it has ended. */
  get session(): Session {
    return this.#requireOpened().session;
  }

  get folder(): string {
    return this.#requireOpened().inventory.folder;
  }

  get isRunning(): boolean {
    return !this.#isClosed && this.#opened?.session.closed === false;
  }

  describe(folder = this.folder): string {
    return describe(this.policy, this.options, { ...this.#requireOpened().inventory, folder });
  }

  /** Opens the first session. If that fails, nothing is left running. */
  async open(): Promise<void> {
    try {
      await this.current();
    } catch (error) {
      if (!this.#opened) await this.close();
      throw error;
    }
  }

  /** A session to use now. Rejects with the reason if the last one ended at a limit on all the model's work. */
  async current(): Promise<Session> {
    if (!this.#isClosed && !this.isRunning) {
      this.#opening ??= this.#openNext().finally(() => {
        this.#opening = undefined;
      });
      await this.#opening;
    }
    if (this.#isClosed) throw new PolicyError("this sandbox is closed; make a new one");
    return this.session;
  }

  /** What the model has yet to be told about its session. */
  takeNotices(): string[] {
    return this.#notices.splice(0);
  }

  /** Words for the model on why its request was refused. Throws any error that is the programmer's to see. */
  explain(error: unknown): string {
    if (this.#isClosed || !this.#opened || !(error instanceof PolicyError)) throw error;
    return withoutAdvice(error);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    try {
      // Closing the Sandbox also cancels a session that waits for a free cell.
      if (this.#ownsBox && this.#opening) await this.#box.close();
      await this.#opening?.catch(() => {}); // Its caller has that error.
      await this.#opened?.session.close();
    } finally {
      if (this.#ownsBox) await this.#box.close();
    }
  }

  async #openNext(): Promise<void> {
    if (!this.#opened) {
      const session = await this.#box.session(this.options);
      const inventory = await takeInventory(session).catch(async (error) => {
        await session.close();
        throw error;
      });
      this.#opened = { session, inventory };
      return;
    }
    const ended = this.#opened.session;
    // Only the error of a use says why a session has ended.
    const ending: unknown = await ended.listFiles().catch((error) => error);
    if (!(ending instanceof PolicyError && ending.message.includes("limits.session_idle"))) throw ending;
    const { session, carried } = await renew(this.#box, ended, this.options);
    this.#opened.session = session;
    this.#notices = [`the sandbox was restarted after limits.session_idle. It has ${carried}.`];
  }

  #requireOpened(): { session: Session; inventory: Inventory } {
    if (!this.#opened) throw new PolicyError("this sandbox has not been started; await its initialize()");
    return this.#opened;
  }
}

function withoutAdvice(error: Error): string {
  return error.message.replace(/; open another.*/s, "");
}
