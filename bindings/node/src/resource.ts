import { PolicyError } from "./errors.js";
import type { Id } from "./native.js";

/** Ends a sandbox or session, and frees its handle. It must not refer to the Resource. */
type Closer<Last> = (handle: Id) => Promise<Last>;

const forgotten = new FinalizationRegistry<() => Promise<unknown>>((close) => {
  close().catch(() => {}); // Nobody is left to tell.
});

function closingWith<Last>(close: Closer<Last>, handle: Id | Promise<Id>): () => Promise<Last> {
  return async () => close(await handle);
}

/** The handle of a sandbox or session. If nothing refers to it any more, it is closed. */
export class Resource<Last> {
  #handle: Id | Promise<Id>;
  readonly #close: () => Promise<Last>;
  readonly #closedMessage: string;
  #closing: Promise<Last> | undefined;

  /** `parent` is kept open for as long as this is. */
  constructor(
    handle: Id | Promise<Id>,
    close: Closer<Last>,
    closedMessage: string,
    readonly parent?: unknown,
  ) {
    this.#handle = handle;
    if (handle instanceof Promise) {
      const keep = (opened: Id) => {
        this.#handle = opened;
      };
      handle.then(keep, () => {}); // Each use gets the error.
    }
    this.#close = closingWith(close, handle);
    this.#closedMessage = closedMessage;
    forgotten.register(this, this.#close, this);
  }

  get isClosed(): boolean {
    return this.#closing !== undefined;
  }

  /** Calls `start` with the handle, at once if there is one, and in any case before a later close. */
  async use<Output>(start: (handle: Id) => Output): Promise<Awaited<Output>> {
    if (this.#closing) throw new PolicyError(this.#closedMessage);
    return await start(typeof this.#handle === "number" ? this.#handle : await this.#handle);
  }

  close(): Promise<Last> {
    forgotten.unregister(this);
    this.#closing ??= this.#close();
    return this.#closing;
  }
}
