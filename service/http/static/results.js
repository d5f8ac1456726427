// One result as a row, with what its score is made of and which items it follows from.
import { element } from "./dom.js";
import { detailsOf, pictureOf, titleOf } from "./records.js";
import { info, weighted } from "./schema.js";

const COLOURS = 8;
const PARTS = new Map([
  ["$taste", "taste"],
  ["$popularity", "popularity"],
  ["$repeat", "had before"],
  ["$boost", "boost"],
]);

/** The name and colour of one part of a score, for a query about a record of `table`. */
export function partOf(table, key) {
  const position = PARTS.has(key) ? COLOURS - 1 - [...PARTS.keys()].indexOf(key) : weighted(table).indexOf(key);
  const className = `colour-${position % COLOURS}`;
  const name = PARTS.get(key) ?? (key === info.tables[table].id ? "history" : key);
  return { name, className, swatch: element("i", { className: `swatch ${className}` }) };
}

export const signed = (number) =>
  number
    .toFixed(2)
    .replace(/^-(?=0\.00)/, "")
    .replace("-", "−");

/** A bar as long as the score, which the parts that add to it share, and all parts in words. */
export function scoreParts(table, explanation) {
  const parts = Object.entries(explanation).map(([key, share]) => ({ ...partOf(table, key), share }));
  const score = parts.reduce((sum, { share }) => sum + share, 0);
  const added = parts.reduce((sum, { share }) => sum + Math.max(share, 0), 0);
  const segment = ({ className, share }) => {
    const node = element("span", { className });
    node.style.width = `${score > 0 && share > 0 ? (100 * Math.min(score, 1) * share) / added : 0}%`;
    return node;
  };
  const words = parts.map(({ name, swatch, share }) => element("span", {}, swatch, `${name} ${signed(share)}`));
  return element("div", { className: "parts" }, element("div", { className: "bar" }, parts.map(segment)), words);
}

/** `items` maps the reasons' ids to their records. */
export function reasons(table, explanation, items) {
  const reason = ({ id, share }, at) => [
    at > 0 && ", ",
    element("b", {}, id === null ? "an item without an id" : titleOf(table, items.get(id) ?? { id })),
    `\u00a0${share < 0.005 ? "<1" : Math.round(100 * share)}%`,
  ];
  return explanation.length > 0 && element("p", { className: "reasons" }, "Because of ", explanation.flatMap(reason));
}

/** `name` is the link or text that heads the row. */
export function resultRow(table, result, name, ...explanations) {
  const details = element("small", {}, detailsOf(table, result));
  const body = element("div", { className: "body" }, element("h3", {}, name), details, ...explanations);
  return element(
    "li",
    { "data-id": result.id },
    pictureOf(table, result),
    body,
    element("span", { className: "score" }, signed(result.score)),
  );
}
