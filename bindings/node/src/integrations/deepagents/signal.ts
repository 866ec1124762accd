import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";

/** The signal of the agent's run that this code is part of. deepagents passes none to a backend. */
export function signalOfRun(): AbortSignal | undefined {
  return AsyncLocalStorageProviderSingleton.getRunnableConfig()?.signal;
}
