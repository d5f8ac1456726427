// The view of what is like a record.
import { current, edit, go } from "./address.js";
import { lookUp } from "./api.js";
import { button, element, labelled, note, select } from "./dom.js";
import { drawMap, mapFigure } from "./map.js";
import { recordForm } from "./record_form.js";
import { linkTo, queryAbout, titleOf } from "./records.js";
import { partOf, resultRow, scoreParts } from "./results.js";
import { catalogues, info, isUsers, relationOf, searchable, weighted } from "./schema.js";
import { slider } from "./tuning.js";

const targetOf = (query) => query.target ?? query.table;

function weightRow(query, name) {
  const { name: label, swatch } = partOf(query.table, name);
  const onChange = (weight, input) => {
    const { [name]: _, ...others } = current().field_weights ?? {};
    edit({ field_weights: weight === 1 ? others : { ...others, [name]: weight } }, input);
  };
  return slider(
    [swatch, label],
    { max: 4, step: 0.25, value: query.field_weights?.[name] ?? 1 },
    (weight) => `×${weight}`,
    onChange,
  );
}

function targetRow({ table, target }) {
  const space = [table, ...info.tables[table].shares_space_with];
  const options = Object.keys(info.targets).filter((name) => space.includes(name.split(".")[0]));
  const keysOfTarget = { filter: null, boost: null, group_by: null, exclude_seen: null, only_seen: null };
  const onchange = ({ target: menu }) =>
    edit({ ...keysOfTarget, target: menu.value === table ? null : menu.value }, menu);
  return labelled(
    "Rank",
    select(
      options.map((name) => [name, name]),
      target ?? table,
      { onchange },
    ),
  );
}

export const similar = {
  tab: "Similar",
  path: "/similar",
  panel: "Record",
  tables: searchable,
  findsIn: (query) => query.table,
  findLabel: (table) => `Find in ${table}`,
  ranks: (query) => (Object.hasOwn(info.tables, targetOf(query)) ? targetOf(query) : null),
  hasPast: (query) => Boolean(relationOf(query.table, targetOf(query)) ?? relationOf(targetOf(query), query.table)),
  start: (table) => (isUsers(table) ? { view: "user", table } : { view: "similar", table }),
  completed: (query) => ({ view: "similar", table: catalogues()[0] ?? searchable()[0], ...query }),
  sampledKey: (query) => (["id", "record", "positive", "vector"].some((key) => key in query) ? null : "id"),
  found: (query, id) => ({ ...query, id, record: null }),

  async subject(query) {
    const { table, id } = query;
    const stored = (await lookUp(table, id === undefined ? [] : [id])).get(id);
    const form = recordForm(table, stored?.record ?? query.record ?? {});
    const clear = button("Clear", () => go({ ...current(), id: null, record: {} }), { id: "clear" });
    return [
      form,
      form.length > 0 &&
        element("div", { className: "beside" }, note("Edit a field to ask about a new record."), clear),
      targetRow(query),
      element("h3", {}, "Field weights"),
      weighted(table).map((name) => weightRow(query, name)),
      relationOf(null, table) && note("History is what the record owes to the people who chose it."),
      mapFigure,
    ];
  },

  async heading(query) {
    const { table, id } = query;
    const name = id === undefined ? "the new record" : titleOf(table, (await lookUp(table, [id])).get(id) ?? { id });
    return targetOf(query) === table ? `Similar to ${name}` : `Nearest ${targetOf(query)} to ${name}`;
  },

  waitsFor: (query) =>
    query.record && !Object.keys(query.record).length && "Fill in a field of the record, or find a stored one.",

  async list(query, answer) {
    const target = targetOf(query);
    const name = (result) => {
      if (!result.record) return result.id;
      return linkTo(
        target === query.table && !isUsers(target) ? similar.found(query, result.id) : queryAbout(target, result.id),
        titleOf(target, result),
      );
    };
    return {
      about: "The score is a cosine, where 1 is identical. Each bar shows which of the query's fields it comes from.",
      rows: answer.results.map((result) =>
        resultRow(target, result, name(result), scoreParts(query.table, result.explanation ?? {})),
      ),
    };
  },

  alongside: drawMap,
};
