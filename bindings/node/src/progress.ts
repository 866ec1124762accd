// Hears from the library's threads: of operations that have had progress, and of questions for handlers.

import { makeError, warnOf } from "./errors.js";
import { type Handler, type Id, native } from "./native.js";

const waiting = new Map<Id, (() => void)[]>();
let reasonsToLive = 0;

/** Resolves at the operation's next progress. Look at the operation first: earlier progress is not kept. */
export function progressOf(operation: Id): Promise<void> {
  return new Promise((resolve) => {
    const others = waiting.get(operation);
    others ? others.push(resolve) : waiting.set(operation, [resolve]);
  });
}

export function wakeWaitersOf(operation: Id): void {
  const waiters = waiting.get(operation);
  if (!waiters) return;
  waiting.delete(operation);
  for (const wake of waiters) wake();
}

/** The process stays alive while there is a reason. Nothing else in this package keeps it alive. */
export function addReasonToLive(): void {
  if (reasonsToLive++ === 0) native.keepAlive(true);
}

export function removeReasonToLive(): void {
  if (--reasonsToLive === 0) native.keepAlive(false);
}

export async function keepingAlive<Value>(work: Promise<Value>): Promise<Value> {
  addReasonToLive();
  try {
    return await work;
  } finally {
    removeReasonToLive();
  }
}

async function answer(handler: Handler, text: string, reply: Id): Promise<void> {
  try {
    const given = await handler(text);
    if (reply) native.reply(reply, String(given), false);
  } catch (error) {
    if (!reply) return warnOf("onViolation or onWarning has thrown", error);
    native.reply(reply, error instanceof Error ? `${error.name}: ${error.message}` : "it failed", true);
  }
}

native.setUp(wakeWaitersOf, answer, makeError);
