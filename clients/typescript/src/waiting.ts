/** Waits that a signal can end. */

/** A longer timer would fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** The option that cancels a method. The method then rejects with the signal's reason. */
export interface Abortable {
  signal?: AbortSignal | undefined;
}

interface SleepOptions extends Abortable {
  /** Lets the process exit during the wait. */
  inBackground?: boolean | undefined;
}

export async function sleep(ms: number, options: SleepOptions = {}): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const elapsed = new Promise((resolve) => {
    timer = setTimeout(resolve, Math.min(ms, MAX_TIMER_MS));
  });
  if (options.inBackground) {
    timer?.unref();
  }
  try {
    await unlessAborted(elapsed, options.signal);
  } finally {
    clearTimeout(timer);
  }
}

/** Stops waiting for `work` when the signal aborts. The work itself goes on. */
export async function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  let unlink = (): void => undefined;
  const aborted = new Promise<never>((_, reject) => {
    unlink = onAbort(signal, reject);
  });
  try {
    return await Promise.race([aborted, work]);
  } finally {
    unlink();
  }
}

/**
 * Calls `listener` once the signal is aborted, and returns what stops listening.
 *
 * Not `AbortSignal.any`, with which a signal that lives long holds on to all that follow it.
 */
export function onAbort(
  signal: AbortSignal | undefined,
  listener: (reason: unknown) => void,
): () => void {
  const notify = (): void => {
    listener(signal?.reason);
  };
  if (signal?.aborted) {
    notify();
  }
  signal?.addEventListener("abort", notify, { once: true });
  return () => signal?.removeEventListener("abort", notify);
}
