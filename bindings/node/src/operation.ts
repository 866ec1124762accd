import { onAbort } from "./abort.js";
import { Cancelled } from "./errors.js";
import { Event, type Id, native, type Value } from "./native.js";
import { addReasonToLive, progressOf, removeReasonToLive } from "./progress.js";

/** Waits for an operation that has no events and has only just been started, and ends it with `finish`. */
export async function completed<Output>(
  operation: Id,
  finish: (operation: Id) => Output,
  signal?: AbortSignal,
): Promise<Output> {
  const stopListening = signal && onAbort(signal, () => native.cancel(operation));
  addReasonToLive();
  try {
    do await progressOf(operation);
    while (native.next(operation) !== Event.done);
    native.deliverNews(); // Handlers hear of what an operation did before its caller goes on.
    return finish(operation);
  } catch (error) {
    throw error instanceof Cancelled && signal?.aborted ? signal.reason : error;
  } finally {
    removeReasonToLive();
    stopListening?.();
  }
}

export function finished(operation: Id, signal?: AbortSignal): Promise<Value> {
  return completed(operation, native.finish, signal);
}

/** For an operation that gives nothing. */
export async function done(operation: Id, signal?: AbortSignal): Promise<void> {
  native.release(await finished(operation, signal));
}
