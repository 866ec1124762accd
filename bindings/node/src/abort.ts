const actions = new WeakMap<AbortSignal, Set<() => void>>();

function runActions(this: AbortSignal): void {
  for (const action of actions.get(this) ?? []) action();
}

/**
 * Runs `action` when the signal is aborted, or now if it has been. Returns a function that takes it back.
 * A signal gets one listener however many calls share it, since Node warns of a leak at the eleventh.
 */
export function onAbort(signal: AbortSignal | undefined, action: () => void): () => void {
  if (signal?.aborted) action();
  if (!signal || signal.aborted) return () => {};
  const shared = actions.get(signal) ?? new Set();
  actions.set(signal, shared.add(action));
  signal.addEventListener("abort", runActions);
  return () => {
    shared.delete(action);
    if (shared.size === 0) signal.removeEventListener("abort", runActions);
  };
}
