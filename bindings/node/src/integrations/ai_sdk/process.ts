import type { Experimental_SandboxProcess as SandboxProcess } from "ai";
import { AgentboxError, type Call } from "../../index.js";
import { notesOn, withNotes } from "../notes.js";

const MOST_UNREAD_BYTES = 16 << 20;

/** One of a process's streams. A slow reader holds the process back, and a stream with no reader never does. */
class OutputStream {
  readonly readable: ReadableStream<Uint8Array>;
  #controller: ReadableStreamDefaultController<Uint8Array> | undefined;
  #onRoom = () => {};
  #waitsForReader = true;

  constructor() {
    this.readable = new ReadableStream<Uint8Array>(
      {
        start: (controller) => {
          this.#controller = controller;
        },
        pull: () => this.#onRoom(),
        cancel: () => this.#detach(),
      },
      new ByteLengthQueuingStrategy({ highWaterMark: MOST_UNREAD_BYTES }),
    );
  }

  async write(bytes: Uint8Array): Promise<void> {
    if (this.#isFull() && this.readable.locked && this.#waitsForReader) {
      await new Promise<void>((resolve) => {
        this.#onRoom = resolve;
      });
    }
    if (this.#isFull()) this.fail(new AgentboxError("more than 16 MiB of this stream was left unread"));
    if (bytes.length > 0) this.#controller?.enqueue(bytes);
  }

  stopWaiting(): void {
    this.#waitsForReader = false;
    this.#onRoom();
  }

  end(): void {
    this.#controller?.close();
    this.#detach();
  }

  fail(error: unknown): void {
    this.#controller?.error(error);
    this.#detach();
  }

  #isFull(): boolean {
    return (this.#controller?.desiredSize ?? 1) <= 0;
  }

  #detach(): void {
    this.#controller = undefined;
    this.#onRoom();
  }
}

export function inputOf(call: Call): WritableStream<Uint8Array> {
  return new WritableStream({
    write: (bytes) => call.write(bytes),
    close: () => call.closeInput(),
    abort: () => call.closeInput(),
  });
}

/** `signal` is the one that the call was started with. `notices` go to standard error, after the output. */
export function toProcess(call: Call, notices: string[], signal: AbortSignal | undefined): SandboxProcess {
  const streams = { stdout: new OutputStream(), stderr: new OutputStream() };
  const both = Object.values(streams);
  let isKilled = false;

  function stopWaiting(): void {
    for (const stream of both) stream.stopWaiting();
  }

  async function copyOutput(): Promise<{ exitCode: number }> {
    signal?.addEventListener("abort", stopWaiting);
    try {
      let isMidLine = false;
      for await (const { stream, bytes } of call) {
        if (stream === "stderr") isMidLine = bytes.at(-1) !== 0x0a;
        await streams[stream].write(bytes);
      }
      const result = await call.wait();
      const notes = withNotes("", [...notices, ...(isKilled ? [] : notesOn(result))]);
      if (notes) await streams.stderr.write(Buffer.from(isMidLine ? `\n${notes}` : notes));
      for (const stream of both) stream.end();
      return { exitCode: result.exitStatus };
    } catch (error) {
      for (const stream of both) stream.fail(error);
      throw error;
    } finally {
      signal?.removeEventListener("abort", stopWaiting);
    }
  }

  const ended = copyOutput();
  const settled = ended.catch(() => {}); // Whoever waits or reads gets the error.
  return {
    stdout: streams.stdout.readable,
    stderr: streams.stderr.readable,
    wait: () => ended,
    async kill() {
      isKilled = true;
      call.cancel();
      stopWaiting();
      await settled;
    },
  };
}
