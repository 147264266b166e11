// Calls to the worker that served this page.

import { key } from "./keys.js";

const PATIENCE_MS = 30_000;

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if there was no answer
    this.needsKey = status === 401 || status === 403;
  }
}

// Ids reach 2^63, past what a number holds. To the worker, their digits as text are the same id.
const keepDigits = (_, value, context) =>
  Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(context?.source) ? context.source : value;

async function call(path, options) {
  // A header is bytes, and the worker compares them with its key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key()));
  const headers = { ...options.headers, ...(bytes && { authorization: `Bearer ${bytes}` }) };
  let reply, text;
  try {
    reply = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await reply.text();
  } catch {
    throw new ApiError(0, "The worker does not answer. Check that `freshrank serve` runs.");
  }
  const isJson = reply.headers.get("content-type")?.startsWith("application/json");
  const body = isJson ? JSON.parse(text, keepDigits) : {};
  if (reply.ok) return body;
  if (reply.status === 401) throw new ApiError(401, key() ? "The worker does not know that key." : "This worker answers only calls that carry a key.");
  throw new ApiError(reply.status, body.error ?? `The answer was status ${reply.status}.`);
}

export const get = (path, query = {}) => call(`v1/${path}?${new URLSearchParams(query)}`, {});

export const post = (path, body) =>
  call(`v1/${path}`, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
