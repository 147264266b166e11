// Follows the worker's history of samples, and tells whoever listens after each look.

import { get } from "./api.js";

export const pulse = { status: null, samples: [], error: null };
const listeners = new Set();
let timer;

/** Calls `listener` after each look, until `signal` aborts. */
export function onPulse(listener, signal) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
}

export async function takePulse() {
  clearTimeout(timer);
  if (document.hidden) return;
  try {
    const { samples, ...status } = await get("console/health", { since: pulse.samples.at(-1)?.time ?? 0 });
    const last = pulse.samples.at(-1)?.time ?? 0;
    pulse.samples = [...pulse.samples, ...samples.filter((it) => it.time > last)].slice(-status.kept);
    Object.assign(pulse, { status, error: null });
  } catch (error) {
    pulse.error = error;
  }
  clearTimeout(timer);
  if (!pulse.error?.needsKey) timer = setTimeout(takePulse, 2500);
  listeners.forEach((listener) => listener());
}

document.addEventListener("visibilitychange", takePulse);
