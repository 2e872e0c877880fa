// Requests to the service's JSON API.

const READ_TIMEOUT_MS = 4000;
const UPDATE_TIMEOUT_MS = 8000;

/** The service responded with an error. Any other error leaves an update's outcome unknown. */
export class RefusalError extends Error {}

async function sendRequest(path, timeoutMs, request) {
  const response = await fetch(`api/${path}`, { ...request, signal: AbortSignal.timeout(timeoutMs) });
  const result = await response.json();
  if (response.status >= 500) throw new Error(result.detail);
  if (!response.ok) throw new RefusalError(result.detail);
  return result;
}

/** Return the resource at `path`, or null if the request fails. */
export function readResource(path) {
  return sendRequest(path, READ_TIMEOUT_MS).catch(() => null);
}

export function updateResource(path, update) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(path, UPDATE_TIMEOUT_MS, { method: "PATCH", headers, body: JSON.stringify(update) });
}

/** Call `action` repeatedly, `periodMs` after each call ends. */
export async function runPeriodically(action, periodMs) {
  try {
    await action();
  } finally {
    setTimeout(runPeriodically, periodMs, action, periodMs);
  }
}
