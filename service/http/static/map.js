// A map of a query and its neighbours among a sample of the table.
import { go } from "./address.js";
import { ask, lookUp } from "./api.js";
import { element, fill } from "./dom.js";
import { projection } from "./projection.js";
import { queryAbout, titleOf } from "./records.js";

const [SIZE, MARGIN, SAMPLE] = [400, 12, 400];
const ABOUT = "A sample on its two main axes, which hide most of the distances. The query is red, its results blue.";
const samples = new Map();

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const svg = shape("svg", {
  viewBox: `0 0 ${SIZE} ${SIZE}`,
  role: "img",
  "aria-label": "The query and its results among other records",
});
const caption = element("figcaption", { className: "quiet" });
export const mapFigure = element("figure", { id: "map", hidden: true }, element("h3", {}, "Map"), svg, caption);

/** A sample is kept while the model, the revision and the table's size stay the same. */
async function sampleOf(table) {
  const { model, revision, targets } = await ask("/info");
  const version = `${model} ${revision} ${targets[table]}`;
  if (samples.get(table)?.version !== version) {
    const records = (await ask("/browse", { table, limit: SAMPLE })).data.filter((match) => match.embedding);
    const project = records.length && projection(records.map((match) => match.embedding));
    samples.set(table, { version, records, project });
  }
  return samples.get(table);
}

async function pointsOf({ view, ...keys }) {
  const { table, id, record, target = table } = keys;
  const owner = target.split(".")[0];
  const [{ records, project }, { results }, own] = await Promise.all([
    sampleOf(owner),
    ask("/similar", { ...keys, include: owner === target ? ["embedding", "record"] : ["embedding"] }),
    record
      ? ask("/embed", { table, records: [record] }).then(({ data }) => data)
      : lookUp(table, id ? [id] : []).then((found) => [...found.values()]),
  ]);
  const points = (kind, matches) =>
    matches
      .filter((match) => project && match.embedding)
      .map((match) => ({
        kind,
        at: project(match.embedding),
        title: kind === "asked" ? "the query" : match.record ? titleOf(owner, match) : match.id,
        query: kind !== "asked" && match.record && queryAbout(owner, match.id),
      }));
  return [...points("", records), ...points("near", results), ...points("asked", own)];
}

function circles(points) {
  const [x, y] = [0, 1].map((axis) => {
    const values = points.map((point) => point.at[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return (point) => MARGIN + ((SIZE - 2 * MARGIN) * (point.at[axis] - low)) / (high - low || 1);
  });
  return points.map((point) => {
    const circle = shape(
      "circle",
      { cx: x(point), cy: y(point), r: point.kind ? 6 : 3, class: point.kind },
      shape("title", {}, point.title),
    );
    circle.onclick = () => point.query && go(point.query);
    return circle;
  });
}

/** Without a query, hides the map. */
export async function drawMap(query, isLatest) {
  mapFigure.hidden = !query;
  fill(svg);
  if (!query) return;
  fill(caption, "Loading…");
  try {
    const points = await pointsOf(query);
    if (!isLatest()) return;
    fill(svg, circles(points));
    fill(caption, ABOUT);
  } catch (error) {
    if (isLatest()) fill(caption, error.message);
  }
}
