import { StringDecoder } from "node:string_decoder";
import { setImmediate } from "node:timers/promises";
import { onAbort } from "./abort.js";
import { warnOf } from "./errors.js";
import type { Job } from "./generated/requests.js";
import { Event, type Id, type NativeEvent, native } from "./native.js";
import { progressOf, wakeWaitersOf } from "./progress.js";
import { Result } from "./result.js";
import { fromJson } from "./value.js";

/** A piece of a program's output. */
export interface Output {
  readonly stream: "stdout" | "stderr";
  readonly bytes: Buffer;
  /** A character that two pieces share is whole in the later one. */
  readonly text: string;
}

export type Callbacks = Pick<Job, "onStdout" | "onStderr" | "onViolation">;

const MOST_UNREAD_BYTES = 16 << 20;

/**
 * Reads the events of a call, one at a time and only on demand. Until then the library keeps its output.
 * Nothing here keeps the process alive.
 */
export class CallReader {
  /** Rejects if the call could not be asked for. */
  readonly operation: Promise<Id>;
  /** The operation is gone, and its result may still be on its way. */
  isFinished = false;
  hasEnded = false;
  /** While there are any, output is kept for them, even if the call is being read to its end. */
  iterators = 0;
  /** Whether the caller has asked for the call's end, and so would hear of an error. */
  isWatched = false;

  readonly #callbacks: Callbacks;
  readonly #signal: AbortSignal | undefined;
  readonly #stopListening: () => void;
  readonly #decoders = new Map<Output["stream"], StringDecoder>();
  readonly #unread: Output[] = [];
  #unreadBytes = 0;
  readonly #onRoom: (() => void)[] = [];
  #reading: Promise<void> | undefined;
  #result: Result | undefined;
  #failure: { error: unknown } | undefined;
  #isCancelled = false;
  #dropsOutput = false;

  /** `owner` is kept open for as long as this is. */
  constructor(
    operation: Promise<Id>,
    callbacks: Callbacks,
    signal: AbortSignal | undefined,
    public owner: unknown,
  ) {
    this.operation = operation;
    operation.catch(() => {}); // Whoever reads the call gets this error.
    this.#callbacks = callbacks;
    this.#signal = signal;
    this.#stopListening = onAbort(signal, this.cancel);
  }

  readonly cancel = (): void => {
    this.#isCancelled = true;
    this.makeRoom();
    this.operation.then(native.cancel, () => {});
  };

  takeUnread(): Output | undefined {
    const output = this.#unread.shift();
    this.#unreadBytes -= output?.bytes.length ?? 0;
    this.makeRoom();
    return output;
  }

  /** Has those that wait for an iterator look again. */
  makeRoom(): void {
    for (const wake of this.#onRoom.splice(0)) wake();
  }

  /** Reads one event, or waits for the one that is being read. It never rejects. */
  readEvent(): Promise<void> {
    this.#reading ??= this.#read().finally(() => {
      this.#reading = undefined;
    });
    return this.#reading;
  }

  async readToEnd(): Promise<Result> {
    this.#dropsOutput = true;
    while (!this.hasEnded) {
      const isAhead = this.iterators > 0 && this.#unreadBytes > MOST_UNREAD_BYTES && !this.#isCancelled;
      await (isAhead ? new Promise<void>((resolve) => this.#onRoom.push(resolve)) : this.readEvent());
    }
    if (this.#failure || !this.#result) throw this.#failure?.error;
    return this.#result;
  }

  async #read(): Promise<void> {
    try {
      const operation = await this.operation;
      let event = native.next(operation);
      for (; event === Event.nothing; event = native.next(operation)) await progressOf(operation);
      if (event !== Event.done) {
        await this.#deliver(event);
        // A program can write faster than its output is read, and others must get a turn.
        return await setImmediate();
      }
      await this.#finish(operation);
    } catch (error) {
      this.#failure ??= { error };
    }
    if (this.#failure && !this.isWatched && !this.#signal?.aborted) {
      warnOf("a call has failed, and nothing is waiting for it", this.#failure.error);
    }
    this.#stopListening();
    this.owner = undefined;
    this.hasEnded = true;
  }

  async #finish(operation: Id): Promise<void> {
    for (const [stream, decoder] of this.#decoders) {
      const text = decoder.end();
      if (text) await this.#deliverOutput({ stream, bytes: Buffer.alloc(0), text });
    }
    native.deliverNews(); // Handlers hear of the call's violations before its caller goes on.
    this.isFinished = true;
    wakeWaitersOf(operation);
    this.#result = await Result.from(native.finish(operation), this.#signal);
  }

  async #deliver(event: NativeEvent): Promise<void> {
    if (typeof event === "number") return;
    const [kind, value] = event;
    if (typeof value === "string") {
      await this.#callBack(() => this.#callbacks.onViolation?.(fromJson(JSON.parse(value), "Violation")));
    } else {
      const stream = kind === Event.stdout ? "stdout" : "stderr";
      const decoder = this.#decoders.get(stream) ?? new StringDecoder();
      this.#decoders.set(stream, decoder);
      await this.#deliverOutput({ stream, bytes: value, text: decoder.write(value) });
    }
  }

  async #deliverOutput(output: Output): Promise<void> {
    if (this.iterators > 0 || !this.#dropsOutput) {
      this.#unread.push(output);
      this.#unreadBytes += output.bytes.length;
    } else {
      // So that a later loop gets no output from before a gap.
      this.#unread.length = 0;
      this.#unreadBytes = 0;
    }
    const callback = output.stream === "stdout" ? this.#callbacks.onStdout : this.#callbacks.onStderr;
    if (output.text) await this.#callBack(() => callback?.(output.text));
  }

  /** A callback's error kills the program, and takes the place of its result. */
  async #callBack(callback: () => unknown): Promise<void> {
    try {
      if (!this.#failure) await callback();
    } catch (error) {
      this.#failure = { error };
      this.cancel();
    }
  }
}
