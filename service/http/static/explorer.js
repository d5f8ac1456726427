// Lays out the explorer for the query in the address.
//
// A view is an object with: its `tab` and `panel` titles, and the `path` that it asks; the `tables`
// to choose from, the one that it `findsIn` and the one that it `ranks`; the queries to `start`
// from, `completed` with defaults, and with a record `found`; and its `subject` panel, `heading`
// and `list`.
import { addressOf, current, go } from "./address.js";
import { showAnswer, showFailure, showLoading } from "./answer.js";
import { ask, runs } from "./api.js";
import { byId, element, fill, note, problem } from "./dom.js";
import { setUpKey } from "./key.js";
import { picker } from "./picker.js";
import { user, visit } from "./recommend.js";
import { detailsOf, titleOf } from "./records.js";
import { info, loadSchema } from "./schema.js";
import { similar } from "./similar.js";
import { tuning } from "./tuning.js";

const VIEWS = new Map(Object.entries({ similar, user, visit }));
const start = runs();
let view = similar;
let tuned = null; // the target that the panel of filters is laid out for

const finder = picker({
  label: "Find a record",
  async find(text) {
    const table = view.findsIn(view.completed(current()));
    const { data } = await ask("/browse", { table, text: text.slice(0, 256), limit: 8 });
    const choices = data.map((match) => ({
      id: match.id,
      title: titleOf(table, match),
      details: detailsOf(table, match),
    }));
    // A user who arrived since the last import may have interactions, but no record.
    const isNew = view === user && text && !data.some(({ id }) => id === text);
    return isNew ? [...choices, { id: text, title: titleOf(table, { id: text }), details: "has no record" }] : choices;
  },
  choose: ({ id }) => go(view.found(current(), id)),
});

function showTabs() {
  const tab = ([name, own]) =>
    element("a", { id: `tab-${name}`, href: addressOf({ view: name }), ariaCurrent: String(own === view) }, own.tab);
  fill(byId("tabs"), [...VIEWS].filter(([, own]) => own.tables().length).map(tab));
}

function showFinder(table) {
  fill(
    byId("table"),
    view
      .tables()
      .map((name) => new Option(`${name} (${info.targets[name].toLocaleString()})`, name, false, name === table)),
  );
  finder.querySelector("input").placeholder = `${view.findLabel(table)}, by id or words`;
  byId("finder").hidden = false;
}

function showTuning(query) {
  tuned = query.target;
  fill(byId("tuning"), tuning(query, view.ranks(query), view.hasPast(query)));
}

/** The address's query with its defaults. If it names no record, it gets the first of the table. */
async function completed() {
  const given = current();
  view = VIEWS.get(given.view) ?? similar;
  showTabs();
  if (!view.tables().length)
    throw new Error("This model has no table with ids for this view. The API page shows what it can answer.");
  const query = view.completed(given);
  const [table, key] = [view.findsIn(query), view.sampledKey?.(query)];
  if (!info.tables[table]?.id) throw new Error(`The address names a table that this model lacks: ${table}.`);
  const sample = key ? (await ask("/browse", { table })).data : [];
  const first = sample.find((match) => match.embedding) ?? sample[0];
  if (key && !first) throw new Error(`The table ${table} has no records.`);
  return first ? { ...query, [key]: first.id } : query;
}

/** Where the focused element was replaced, the keyboard goes on from its successor or the results. */
function restoreFocus(earlier) {
  if (!earlier.isConnected && document.activeElement === document.body)
    (byId(earlier.id) ?? byId("asked")).focus({ preventScroll: true });
}

async function showSubject(query, isLatest) {
  const content = await view.subject(query).catch((error) => [problem(error)]);
  if (isLatest()) fill(byId("subject"), ...content);
}

async function render() {
  const [isLatest, focused] = [start(), document.activeElement];
  showLoading();
  fill(byId("subject"), note("Loading…"));
  fill(byId("tuning"));
  if (byId("asked").getBoundingClientRect().top < 0) scrollTo(0, 0);
  try {
    if (!info) await loadSchema();
    const query = await completed();
    if (!isLatest()) return;
    history.replaceState(null, "", addressOf(query));
    showFinder(view.findsIn(query));
    byId("panel").textContent = view.panel;
    showTuning(query);
    showAnswer(view, current());
    await showSubject(query, isLatest);
  } catch (error) {
    if (!isLatest()) return;
    fill(byId("subject"));
    showFailure("Nothing can be shown", error, render);
  }
  if (isLatest()) restoreFocus(focused);
}

// On a narrow screen the panels stand above the results, so they start closed.
const narrow = matchMedia("(max-width: 64rem)");
narrow.onchange = () => document.querySelectorAll(".panel").forEach((panel) => (panel.open = !narrow.matches));
narrow.onchange();

byId("finder").append(finder);
byId("table").onchange = ({ target }) => go(view.start(target.value));
byId("skip").onclick = () => byId("asked").focus();
addEventListener("popstate", render);
addEventListener("edit", () => {
  if (current().target !== tuned) showTuning(current());
  showAnswer(view, current());
});
await setUpKey(render);
render();
