// Sends the query, and shows its request and the answer: loading, a list, nothing, or a failure.
import { ask, curl, pause, runs } from "./api.js";
import { byId, element, fill, note, problem } from "./dom.js";

const start = runs();

function requestFor(view, { view: _, ...keys }) {
  const explanation = keys.vector ? [] : ["explanation"];
  return { ...keys, include: view.ranks(keys) ? ["record", ...explanation] : explanation };
}

function unknownNote(unknown = {}) {
  const parts = Object.entries(unknown).map(([key, values]) => `${key}: ${values.join(", ")}`);
  return parts.length > 0 && element("p", { className: "warning" }, `Not known to the model. ${parts.join("; ")}`);
}

function show(heading, state, status, rows = []) {
  byId("asked").textContent = heading;
  byId("answer").dataset.state = state;
  byId("results").ariaBusy = String(state === "loading");
  document.title = `${heading} · feat2vec`;
  fill(byId("status"), status);
  fill(byId("results"), rows);
}

/** Also outdates any answer that is on its way. */
export function showLoading() {
  const placeholders = Array.from({ length: byId("results").children.length || 5 }, () =>
    element("li", { ariaHidden: "true" }),
  );
  show("Loading…", "loading", note("Waiting for the server."), placeholders);
  fill(byId("curl"));
  byId("copy").disabled = true;
  return start();
}

export function showFailure(heading, error, retry) {
  start();
  show(heading, "failed", problem(error, retry));
}

export async function showAnswer(view, query) {
  const isLatest = showLoading();
  view.alongside?.(null);
  fill(byId("in-use"), (query.filter || query.boost) && "in use");
  if (view.waitsFor?.(query)) return show("Nothing asked yet", "empty", note(view.waitsFor(query)));
  const body = requestFor(view, query);
  fill(byId("curl"), curl(view.path, body));
  Object.assign(byId("copy"), { disabled: false, textContent: "Copy" });
  await pause();
  if (!isLatest()) return;
  try {
    const [answer, heading] = await Promise.all([ask(view.path, body), view.heading(query)]);
    const { about, rows } = await view.list(query, answer);
    if (!isLatest()) return;
    const nothing = query.filter ? "No results. Nothing that can be ranked passes the filter." : "No results.";
    show(
      heading,
      rows.length ? "done" : "empty",
      [unknownNote(answer.unknown), note(rows.length ? about : nothing)],
      rows,
    );
    byId("model").textContent = `model ${answer.model}`;
    view.alongside?.(query, isLatest);
  } catch (error) {
    if (isLatest()) showFailure("The request failed", error, () => dispatchEvent(new PopStateEvent("popstate")));
  }
}

byId("copy").onclick = async () => {
  getSelection().selectAllChildren(byId("curl")); // all that a page without HTTPS can do
  const isCopied = await navigator.clipboard?.writeText(byId("curl").textContent).then(
    () => true,
    () => false,
  );
  byId("copy").textContent = isCopied ? "Copied" : "Selected";
};
