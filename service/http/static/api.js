// Calls the service, and turns every kind of failure into a sentence.
import { askForKey, storedKey } from "./key.js";

const TIMEOUT_SECONDS = 30;
const MAX_ARGUMENT_LENGTH = 32_000; // Linux allows one argument 128 KiB, which an image can exceed

/** Relative, so that the pages also work under a proxy's prefix. */
const urlOf = (path) => new URL(`.${path}`, location).href;

/** Whole numbers that JavaScript would round stay text, which the server reads as well. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, { source } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value,
  );

/** Resolves to the answer's `status`, `ok` and `text`, whatever the status. */
export async function send(method, path, body) {
  const key = storedKey();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  let answer;
  try {
    const response = await fetch(urlOf(path), {
      method,
      headers,
      body,
      signal: AbortSignal.timeout(1000 * TIMEOUT_SECONDS),
    });
    answer = { status: response.status, ok: response.ok, text: await response.text() };
  } catch (error) {
    const isLate = error.name === "TimeoutError";
    throw new Error(
      isLate ? `The server did not answer in ${TIMEOUT_SECONDS} seconds.` : "The server cannot be reached.",
    );
  }
  if (answer.status !== 401) return answer;
  const hasNewKey = key !== storedKey() || (await askForKey(key ? "That key was refused" : "This server needs a key"));
  return hasNewKey ? send(method, path, body) : answer;
}

export async function ask(path, body) {
  const { status, ok, text } = await send(body ? "POST" : "GET", path, body && JSON.stringify(body));
  let answer;
  try {
    answer = parseJson(text);
  } catch {
    throw new Error(`The answer (status ${status}) is not feat2vec's. A proxy in front of it may have failed.`);
  }
  if (!ok) throw new Error(`The server answered ${status}: ${answer?.error?.message ?? text.slice(0, 200)}`);
  return answer;
}

/** A map from id to `{id, record, embedding}`, without unknown ids. */
export async function lookUp(table, ids) {
  const { data } = ids.length ? await ask("/browse/records", { table, ids: [...new Set(ids)] }) : { data: [] };
  return new Map(data.map((match) => [match.id, match]));
}

export function curl(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = storedKey() ? ' -H "Authorization: Bearer $KEY"' : "";
  // JSON leaves DEL as it is, which in a terminal would erase the quote before it.
  const json = JSON.stringify(body).replace(/[\x7f-\x9f]/g, (control) => `\\u00${control.charCodeAt(0).toString(16)}`);
  const data = json.length > MAX_ARGUMENT_LENGTH ? `@- <<'JSON'\n${json}\nJSON` : quoted(json);
  return `curl ${quoted(urlOf(path))}${key} -d ${data}`;
}

/** Each call of the result starts a run, and returns a test of whether it is still the latest. */
export function runs() {
  let count = 0;
  return () => {
    const own = ++count;
    return () => own === count;
  };
}

/** Long enough to skip the keystrokes within a word. */
export const pause = () => new Promise((resolve) => setTimeout(resolve, 80));
