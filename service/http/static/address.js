// The query is the view's name and its request's keys. It lives in the address, after the `#`.
import { parseJson } from "./api.js";

const PLAIN_KEYS = ["view", "table", "target", "id", "user", "group_by"];
let lastEdited = null;

export function current() {
  const read = (key, text) => {
    try {
      return PLAIN_KEYS.includes(key) ? text : parseJson(text);
    } catch {
      throw new Error(`The address is cut off or mistyped: its "${key}" cannot be read.`);
    }
  };
  return Object.fromEntries(
    [...new URLSearchParams(location.hash.slice(1))].map(([key, text]) => [key, read(key, text)]),
  );
}

/** Keys that are null or empty are left out, but for an empty `record`, which is a blank form. */
export function addressOf(query) {
  const isSet = ([key, value]) =>
    value != null && (key === "record" || typeof value !== "object" || Object.keys(value).length);
  const written = ([key, value]) => [key, PLAIN_KEYS.includes(key) ? value : JSON.stringify(value)];
  return `#${new URLSearchParams(Object.entries(query).filter(isSet).map(written))}`;
}

/** Goes to another query, as a link does. */
export function go(query) {
  history.pushState(null, "", addressOf(query));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Changes some keys and leaves the forms alone. A run of edits by one `control` is one step back. */
export function edit(changes, control = null) {
  const address = addressOf({ ...current(), ...changes });
  history[control && control === lastEdited ? "replaceState" : "pushState"](null, "", address);
  lastEdited = control;
  dispatchEvent(new Event("edit"));
}

addEventListener("popstate", () => (lastEdited = null));
