// One condition of a filter or a boost: the form that makes it, and its description in words.
import { ask, runs } from "./api.js";
import { button, element, fill, select } from "./dom.js";
import { fieldsOf, isComparable, isOrdered } from "./schema.js";
import { valuePicker } from "./values.js";

export const POPULARITY = "$popularity";
const WORDS = {
  $eq: "is",
  $ne: "is not",
  $in: "is",
  $nin: "is not",
  $all: "has",
  $gte: "at least",
  $gt: "above",
  $lte: "at most",
  $lt: "below",
};

export function inWords(name, operator, operand) {
  if (operator === "$exists") return `${name} is ${operand ? "given" : "missing"}`;
  if (!Object.hasOwn(WORDS, operator)) return `${name} ${JSON.stringify({ [operator]: operand })}`;
  return `${name} ${WORDS[operator]} ${[operand].flat().join(operator === "$all" ? " and " : " or ")}`;
}

export const operatorsOf = (condition) => (condition?.constructor === Object ? condition : { $eq: condition });

/** Each of a filter's conditions as its `text`, and the filter `without` it. */
export function conditionsOf(filter) {
  return Object.entries(filter ?? {}).flatMap(([name, condition]) => {
    const { [name]: _, ...others } = filter;
    if (["$and", "$or", "$not"].includes(name))
      return [{ text: JSON.stringify({ [name]: condition }), without: others }];
    const operators = operatorsOf(condition);
    return Object.entries(operators).map(([operator, operand]) => {
      const { [operator]: _, ...rest } = operators;
      return {
        text: inWords(name, operator, operand),
        without: Object.keys(rest).length ? { ...others, [name]: rest } : others,
      };
    });
  });
}

function testsFor(field, withRanks) {
  const ranks = withRanks ? [["rank", "the higher, the more"]] : [];
  const presence = [
    ["$exists true", "is given"],
    ["$exists false", "is missing"],
  ];
  if (!field) return ranks;
  if (isOrdered(field)) return [...ranks, ["$gte", "at least"], ["$lte", "at most"], ["$eq", "is"], ...presence];
  if (field.type === "boolean") return [["$eq true", "is true"], ["$eq false", "is false"], ...presence];
  if (field.type === "categories")
    return [["$in", "has any of"], ["$all", "has all of"], ["$nin", "has none of"], ...presence];
  return isComparable(field) ? [["$in", "is"], ["$nin", "is not"], ...presence] : presence;
}

/** Calls `add(field, operator, operand)`. For a boost, `amount` is the row of its size, and the
 *  operator "rank" stands for a boost by the field. */
export function conditionForm(table, { label, add, amount = null, withPopularity = false }) {
  const fields = new Map(fieldsOf(table));
  const names = [
    ...(withPopularity ? [[POPULARITY, "popularity"]] : []),
    ...[...fields.keys()].map((name) => [name, name]),
  ];
  const field = select([["", `Add a ${label.toLowerCase()}…`], ...names], "", { ariaLabel: `${label} field` });
  const rest = element("div", { className: "condition" });
  const start = runs();

  function operandFor(test) {
    const [name, [operator, fixed]] = [field.value, test.split(" ")];
    const isLatest = start();
    const addButton = (operand) =>
      button("Add", () => add(name, operator, operand), { ariaLabel: `Add ${label.toLowerCase()}` });
    if (fixed || operator === "rank") return addButton(fixed === "true");
    if (!isOrdered(fields.get(name)))
      return valuePicker(table, name, { label: `${label} value`, choose: (values) => add(name, operator, values) });
    const type = fields.get(name).type;
    const input = element("input", { type, step: "any", required: true, ariaLabel: `${label} value` });
    const hint = element("small");
    ask("/browse/values", { table, field: name, limit: 1 }).then(
      ({ range }) => isLatest() && fill(hint, range ? `From ${range[0]} to ${range[1]}` : "No record has a value."),
      (error) => isLatest() && fill(hint, error.message),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      add(name, operator, String(Number(input.value)) === input.value ? Number(input.value) : input.value);
    };
    return element(
      "form",
      { onsubmit },
      input,
      element("button", { ariaLabel: `Add ${label.toLowerCase()}` }, "Add"),
      hint,
    );
  }

  field.onchange = () => {
    if (!field.value) return fill(rest);
    const test = select(testsFor(fields.get(field.value), amount !== null), null, { ariaLabel: `${label} test` });
    const operand = element("div", {}, operandFor(test.value));
    test.onchange = () => fill(operand, operandFor(test.value));
    fill(rest, amount, test, operand);
  };
  return element("div", {}, field, rest);
}
