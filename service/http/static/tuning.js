// The panel of ranking keys: filters, boosts, and how the list is put together.
import { current, edit } from "./address.js";
import { parseJson } from "./api.js";
import { POPULARITY, conditionForm, conditionsOf, operatorsOf } from "./conditions.js";
import { chip, element, fill, labelled, select } from "./dom.js";
import { fieldsOf, isComparable, relationOf } from "./schema.js";

const SEEN = { out: {}, in: { exclude_seen: false }, only: { only_seen: true } };

/** One key of the query as removable chips, a `form` that adds to it, and its JSON.
 *  `partsOf` gives each chip's `text`, and the key's value `without` it. */
function keyEditor(key, title, example, partsOf, form) {
  const chips = element("ul", { className: "chips" });
  const json = element("textarea", {
    rows: 4,
    spellcheck: false,
    ariaLabel: `${title} as JSON`,
    placeholder: JSON.stringify(example),
  });
  const complaint = element("p", { className: "complaint", role: "status" });

  function showChips() {
    const remove = (without) => () => {
      set(without);
      section.querySelector("select").focus();
    };
    fill(
      chips,
      partsOf(current()[key]).map(({ text, without }) => chip(text, remove(without))),
    );
  }

  function show() {
    showChips();
    json.value = JSON.stringify(current()[key]) ?? "";
    fill(complaint);
  }

  function set(value) {
    edit({ [key]: value });
    show();
  }

  json.oninput = () => {
    let value;
    try {
      value = json.value.trim() ? parseJson(json.value) : null;
    } catch {
      return fill(complaint, "This is not valid JSON yet, so it is not applied.");
    }
    fill(complaint);
    edit({ [key]: value }, json);
    showChips();
  };
  const asJson = element("details", {}, element("summary", {}, `${title} as JSON`), json, complaint);
  const section = element("div", {}, element("h3", {}, title), chips, form(set), asJson);
  show();
  return section;
}

function filterEditor(table) {
  const form = (set) => {
    function add(name, operator, operand) {
      const filter = current().filter ?? {};
      const operators = Object.hasOwn(filter, name) ? operatorsOf(filter[name]) : {};
      const merged = Array.isArray(operand) ? [...new Set([operators[operator] ?? [], operand].flat())] : operand;
      set({ ...filter, [name]: { ...operators, [operator]: merged } });
    }
    return conditionForm(table, { label: "Filter", add });
  };
  return keyEditor("filter", "Filter", { [fieldsOf(table)[0]?.[0] ?? "id"]: { $exists: true } }, conditionsOf, form);
}

function boostEditor(table) {
  const listOf = (boosts) => (Array.isArray(boosts) ? boosts : []);
  const partsOf = (boosts) =>
    listOf(boosts).map((boost, at) => {
      const where = conditionsOf(boost?.filter)
        .map(({ text }) => text)
        .join(" and ");
      const what = boost?.field ? `by ${boost.field === POPULARITY ? "popularity" : boost.field}` : `if ${where}`;
      return { text: `${boost?.add > 0 ? "+" : ""}${boost?.add} ${what}`, without: boosts.toSpliced(at, 1) };
    });
  const form = (set) => {
    const amount = element("input", { type: "number", step: "any", value: 0.1, required: true });
    function add(name, operator, operand) {
      const boost = operator === "rank" ? { field: name } : { filter: { [name]: { [operator]: operand } } };
      if (amount.reportValidity()) set([...listOf(current().boost), { ...boost, add: amount.valueAsNumber }]);
    }
    const withPopularity = Boolean(relationOf(null, table));
    return conditionForm(table, { label: "Boost", add, amount: labelled("Add to score", amount), withPopularity });
  };
  return keyEditor("boost", "Boost", [{ filter: {}, add: 0.1 }], partsOf, form);
}

/** `onChange` gets the value and the input. `format` writes the value beside it. */
export function slider(label, { max, step, value }, format, onChange) {
  const input = element("input", { type: "range", min: 0, max, step, value });
  const shown = element("span", { className: "amount", ariaHidden: "true" }, format(value));
  input.oninput = () => {
    fill(shown, format(input.valueAsNumber));
    onChange(input.valueAsNumber, input);
  };
  return labelled(label, input, shown);
}

/** `table` is null if a field's values are ranked. `hasPast` is whether anything counts as had. */
export function tuning(query, table, hasPast) {
  const choice = (label, options, value, changesFor) =>
    labelled(label, select(options, value, { onchange: ({ target }) => edit(changesFor(target.value), target) }));
  const counts = [...new Set([5, 10, 20, 50, 100, query.k ?? 10])].map((k) => [String(k), String(k)]);
  const groups = fieldsOf(table)
    .filter(([, field]) => isComparable(field))
    .map(([name]) => [name, name]);
  const seen = query.only_seen ? "only" : query.exclude_seen === false ? "in" : "out";
  const seenOptions = [
    ["out", "left out"],
    ["in", "allowed"],
    ["only", "only these"],
  ];
  return [
    table && [filterEditor(table), boostEditor(table)],
    element("h3", {}, "List"),
    choice("Results", counts, String(query.k ?? 10), (k) => ({ k: Number(k) })),
    hasPast &&
      choice("Had before", seenOptions, seen, (kind) => ({ exclude_seen: null, only_seen: null, ...SEEN[kind] })),
    groups.length > 0 &&
      choice("Only one per", [["", "(no field)"], ...groups], query.group_by, (name) => ({ group_by: name || null })),
    slider("Diversity", { max: 1, step: 0.1, value: query.diversity ?? 0 }, String, (value, input) =>
      edit({ diversity: value || null }, input),
    ),
  ].flat();
}
