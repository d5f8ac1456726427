// The two views of /recommend: for a stored user, and for a visit that is built click by click.
import { current, go } from "./address.js";
import { ask, lookUp } from "./api.js";
import { button, element, labelled, note, select } from "./dom.js";
import { historyList, itemRow, markReasons } from "./history.js";
import { detailsOf, linkTo, queryAbout, titleOf } from "./records.js";
import { reasons, resultRow, scoreParts } from "./results.js";
import { catalogues, relationOf, relations } from "./schema.js";

const BASES = {
  history: "A reason's percentage is its share of all that the history adds to that result.",
  attributes: "There is no history, so this follows from the user's attributes.",
  popular: "Nothing is known of this person, so this is what is popular now.",
};

const visited = (query) => (Array.isArray(query.history) ? query.history : []);

/** `queryFor` is where a click on a result leads. `parts` maps ids to their scores' parts. */
async function list(query, answer, queryFor, parts = new Map()) {
  const ids = answer.results.flatMap((result) => result.explanation.map(({ id }) => id));
  const items = await lookUp(
    query.target,
    ids.filter((id) => id !== null),
  );
  const row = (result) => {
    const link = linkTo(queryFor(result.id), titleOf(query.target, result));
    const bar = parts.has(result.id) && scoreParts(query.table, parts.get(result.id));
    return markReasons(
      resultRow(query.target, result, link, reasons(query.target, result.explanation, items), bar),
      result.explanation,
    );
  };
  return { about: BASES[answer.basis], rows: answer.results.map(row) };
}

/** /similar ranks a user's items as /recommend does, and splits each score into its parts. The list
 *  stands without them: a model with no recommender refuses users that /recommend can answer for. */
async function scoresOf({ view, user, history, record, context, ...keys }, answer) {
  if (history || record || context || answer.basis === "popular") return new Map();
  const body = { ...keys, id: user, include: ["explanation"] };
  const { results } = await ask("/similar", body).catch(() => ({ results: [] }));
  return new Map(
    results.filter(({ explanation }) => "$taste" in explanation).map(({ id, explanation }) => [id, explanation]),
  );
}

export const user = {
  tab: "For a user",
  path: "/recommend",
  panel: "History",
  tables: () => [...new Set(relations.map((each) => each.users))],
  findsIn: (query) => query.table,
  findLabel: (table) => `Find in ${table}`,
  ranks: (query) => query.target,
  hasPast: () => true,
  start: (table) => ({ view: "user", table }),
  sampledKey: (query) => ("user" in query ? null : "user"),
  found: (query, id) => ({ ...query, user: id }),

  completed(query) {
    const relation = relationOf(query.table, query.target);
    return { view: "user", table: relation?.users, target: relation?.items, ...query };
  },

  async subject({ table, target, user: id }) {
    if (id === undefined) return [];
    const stored = (await lookUp(table, [id])).get(id);
    const targets = relations.filter((each) => each.users === table).map(({ items }) => [items, items]);
    const onchange = (event) => go({ view: "user", table, user: id, target: event.target.value });
    return [
      stored && note(detailsOf(table, stored)),
      targets.length > 1 && labelled("Recommend", select(targets, target, { id: "target", onchange })),
      await Promise.all((relationOf(table, target)?.links ?? []).map((link) => historyList(link, target, id))),
      stored?.embedding && element("p", {}, linkTo({ view: "similar", table, id }, `See ${table} of like taste`)),
    ];
  },

  async heading({ table, user: id }) {
    return `Recommended for ${id === undefined ? "a new user" : titleOf(table, (await lookUp(table, [id])).get(id) ?? { id })}`;
  },

  list: async (query, answer) =>
    list(query, answer, (id) => queryAbout(query.target, id), await scoresOf(query, answer)),
};

export const visit = {
  tab: "For a visit",
  path: "/recommend",
  panel: "This visit",
  tables: catalogues,
  findsIn: (query) => query.target,
  findLabel: (table) => `Add from ${table}`,
  ranks: (query) => query.target,
  hasPast: () => true,
  start: (target) => ({ view: "visit", target }),
  found: (query, id) => ({ ...query, history: [...visited(query), id] }),

  completed(query) {
    const target = query.target ?? relations[0]?.items ?? catalogues()[0];
    return { view: "visit", table: relationOf(null, target)?.users, target, ...query };
  },

  async subject(query) {
    const history = visited(query);
    const items = await lookUp(
      query.target,
      history.filter((item) => typeof item !== "object"),
    );
    const goWith = (kept) => () => go({ ...current(), history: kept });
    const row = (item, at) => {
      const match =
        typeof item === "object" ? { id: "a new item", record: item } : (items.get(String(item)) ?? { id: item });
      const remove = button("×", goWith(history.toSpliced(at, 1)), {
        ariaLabel: `Remove ${titleOf(query.target, match)}`,
      });
      return itemRow(query.target, match, [detailsOf(query.target, match)], remove);
    };
    return [
      note(history.length ? "Oldest first. Nothing is stored." : "No clicks yet."),
      element("ol", { className: "items" }, history.map(row)),
      history.length > 0 && button("Start again", goWith(null)),
    ];
  },

  async heading(query) {
    const [count, last] = [visited(query).length, visited(query).at(-1)];
    if (!count) return "For a new visitor";
    const match = typeof last === "object" ? null : (await lookUp(query.target, [last])).get(String(last));
    return `After ${match ? titleOf(query.target, match) : "an unknown item"}${count > 1 ? ` and ${count - 1} more` : ""}`;
  },

  waitsFor: (query) => !query.table && !visited(query).length && "Find an item to start the visit with.",

  async list(query, answer) {
    const { about, rows } = await list(query, answer, (id) => visit.found(query, id));
    return { about: `Click a result to add it to the visit. ${about}`, rows };
  },
};
