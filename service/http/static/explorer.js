import { ask, element, hasKey } from "./common.js";
import { draw, projection } from "./map.js";

const COLOURS = ["#3566d6", "#e8883a", "#2fa37c", "#c8508f", "#8a63d2", "#c9b037", "#3fb2d4", "#a0683f"];
const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const maps = new Map();
let info;
let chosen = null; // a stored record, until someone edits the form
let draft = {};
let weights = {};

/** Runs a task after a pause in typing, shows its error, and lets it ask whether it is outdated. */
function latest(task) {
  let runs = 0;
  return async () => {
    const run = ++runs;
    const isOutdated = () => run !== runs;
    await new Promise((resolve) => setTimeout(resolve, 80));
    if (isOutdated()) return;
    try {
      await task(isOutdated);
    } catch (error) {
      if (!isOutdated()) show([], error.message);
    }
  };
}

const table = () => info.tables[page.table.value];
const owner = (target) => target.split(".")[0];
const written = (value, separator = ", ") => (Array.isArray(value) ? value.join(separator) : String(value));

function weighted() {
  const names = Object.keys(table().fields).filter((name) => table().fields[name].weight !== null);
  return table().shares_space_with.length ? [...names, table().id] : names;
}

function colour(field) {
  // What a recommendation's score is made of, in place of fields.
  const parts = [...weighted(), "$taste", "$popularity", "$repeat", "$boost"];
  return COLOURS[parts.indexOf(field) % COLOURS.length];
}

function describe(name, { id, record = {} }) {
  const fields = Object.entries(info.tables[name]?.fields ?? {}).filter(([key]) => key in record);
  const of = (...types) => fields.filter(([, field]) => types.includes(field.type)).map(([key]) => key);
  const texts = of("text");
  const heading = texts.find((key) => /title|name/i.test(key)) ?? texts[0];
  const others = of("text", "category", "categories", "number", "date").filter((key) => key !== heading);
  return {
    title: heading ? record[heading].slice(0, 120) : id,
    details: others.map((key) => written(record[key])).join(" · "),
    image: record[of("image")[0]],
  };
}

function choose(name, match) {
  if (name !== page.table.value) {
    page.table.value = name;
    layOutTable();
  }
  chosen = match;
  draft = { ...match?.record };
  delete draft[table().id];
  page.matches.replaceChildren();
  page.record.replaceChildren(...Object.entries(table().fields).filter(([, f]) => f.weight !== null).map(fieldRow));
  search();
}

function fieldRow([name, field]) {
  const isImage = field.type === "image";
  const input = element("input", isImage ? { type: "file", accept: "image/*" } : { placeholder: field.type });
  const value = draft[name];
  if (!isImage && value !== undefined) {
    input.value = field.type === "categories" ? written(value, " | ") : Array.isArray(value) ? JSON.stringify(value) : value;
  }
  if (field.type === "categories") input.placeholder = "one | another";
  input.name = name;
  input.oninput = async () => {
    draft[name] = isImage ? await dataUri(input.files[0]) : typed(field, input.value);
    chosen = null;
    search();
  };
  return element("label", { className: "row" }, element("span", { title: name }, name), input);
}

function typed(field, text) {
  if (field.type === "categories") return text.split("|").map((part) => part.trim());
  return field.columns && text ? text.replace(/[[\]]/g, "").split(",") : text;
}

function dataUri(file) {
  if (!file) return null;
  const reader = new FileReader();
  reader.readAsDataURL(file);
  return new Promise((resolve) => (reader.onload = () => resolve(reader.result)));
}

function weightRow(name) {
  const output = element("output", {}, "×1");
  const slider = element("input", { type: "range", min: 0, max: 4, step: 0.25, value: 1, name });
  slider.oninput = () => {
    weights[name] = slider.valueAsNumber;
    if (weights[name] === 1) delete weights[name];
    output.value = `×${slider.value}`;
    search();
  };
  const swatch = element("i", { className: "swatch" });
  swatch.style.background = colour(name);
  const title = name === table().id ? "history" : name;
  return element("label", { className: "row" }, element("span", { title }, swatch, title), slider, output);
}

function layOutTable() {
  const space = [page.table.value, ...table().shares_space_with];
  const targets = Object.keys(info.targets).filter((target) => space.includes(owner(target)));
  page.target.replaceChildren(...targets.map((target) => new Option(target)));
  page.target.value = page.table.value;
  weights = {};
  page.weights.replaceChildren(...weighted().map(weightRow));
  layOutTarget();
}

function layOutTarget() {
  const fields = Object.entries(info.tables[page.target.value]?.fields ?? {});
  const [number] = fields.find(([, field]) => field.type === "number") ?? [];
  page.filter.value = "";
  page.filter.disabled = !fields.length;
  page.filter.placeholder = fields.length ? JSON.stringify(number ? { [number]: { $gte: 0 } } : { [fields[0][0]]: "…" }) : "";
}

function request() {
  const body = { table: page.table.value, ...(chosen ? { id: chosen.id } : { record: draft }) };
  if (page.target.value !== body.table) body.target = page.target.value;
  if (Object.keys(weights).length) body.field_weights = weights;
  try {
    if (page.filter.value.trim()) body.filter = JSON.parse(page.filter.value);
  } catch {
    throw new Error("The filter is not valid JSON yet.");
  }
  return body;
}

function curl(body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = hasKey() ? ' \\\n  -H "Authorization: Bearer $KEY"' : "";
  return `curl ${quoted(new URL("similar", location).href)}${key} \\\n  -d ${quoted(JSON.stringify(body))}`;
}

const search = latest(async (isOutdated) => {
  page.asked.textContent = `Nearest to ${chosen ? describe(page.table.value, chosen).title : "the new record"}`;
  if (!chosen && !Object.keys(draft).length) return show([]);
  const body = request();
  page.curl.textContent = curl(body);
  const include = ["explanation", "embedding", ...(page.target.value in info.tables ? ["record"] : [])];
  const answer = await ask("/similar", { ...body, k: 12, include });
  if (isOutdated()) return;
  show(answer.results, answer.results.length ? "" : "Nothing matches.", answer.unknown);
  const own = chosen ?? (await ask("/embed", { table: body.table, records: [draft] })).data[0];
  await drawMap(own.embedding, answer.results, isOutdated);
});

function show(results, problem = "", unknown = {}) {
  const unseen = Object.entries(unknown).map(([field, values]) => `${field}: ${written(values)}`);
  Object.assign(page.problem, { textContent: problem, hidden: !problem });
  Object.assign(page.unknown, { textContent: `New to the model: ${unseen.join("; ")}`, hidden: !unseen.length });
  page.results.replaceChildren(...results.map(resultRow));
}

function resultRow(result) {
  const target = page.target.value;
  const { title, details, image } = describe(target, result);
  const shares = Object.entries(result.explanation);
  const positive = shares.reduce((sum, [, share]) => sum + Math.max(share, 0), 0) || 1;
  const parts = shares.map(([field, share]) => {
    const part = element("span");
    part.style.width = `${(100 * Math.max(result.score, 0) * Math.max(share, 0)) / positive}%`;
    part.style.background = colour(field);
    return part;
  });
  const name = result.record
    ? element("button", { className: "link", onclick: () => choose(target, result) }, title)
    : element("b", {}, title);
  const tip = shares.map(([field, share]) => `${field}: ${share.toFixed(2)}`).join("\n");
  return element(
    "li",
    {},
    ...(image?.startsWith("data:image/") ? [element("img", { src: image, alt: "" })] : []),
    element("div", {}, name, element("small", {}, details)),
    element("div", { className: "shares", title: tip }, ...parts),
    element("span", {}, result.score.toFixed(2)),
  );
}

async function drawMap(query, results, isOutdated) {
  const name = owner(page.target.value) in info.targets ? owner(page.target.value) : page.table.value;
  if (!maps.has(name)) {
    const sample = (await ask("/browse", { table: name, limit: 500 })).data.filter((one) => one.embedding);
    maps.set(name, { sample, project: projection(sample.map((one) => one.embedding)) });
  }
  if (isOutdated()) return;
  const { sample, project } = maps.get(name);
  const point = (kind) => (one) => ({
    at: project(one.embedding),
    kind,
    title: describe(name, one).title,
    pick: one.record && (() => choose(name, one)),
  });
  const asked = { at: project(query), kind: "asked", title: "the query" };
  draw(page.map, [...sample.map(point("")), ...results.map(point("near")), asked]);
}

page.find.oninput = latest(async (isOutdated) => {
  const [name, text] = [page.table.value, page.find.value.trim()];
  const found = text ? (await ask("/browse", { table: name, text, limit: 8 })).data : [];
  if (isOutdated()) return;
  const row = (match) => element("button", { className: "link", onclick: () => choose(name, match) }, describe(name, match).title);
  const rows = found.length || !text ? found.map(row) : [element("small", {}, "No record holds that text.")];
  page.matches.replaceChildren(...rows.map((content) => element("li", {}, content)));
});
page.find.onkeydown = (event) => event.key === "Enter" && page.matches.querySelector("button")?.click();

page.table.onchange = latest(async () => {
  layOutTable();
  const { data } = await ask("/browse", { table: page.table.value });
  choose(page.table.value, data.find((match) => match.embedding) ?? null);
});
page.target.onchange = () => {
  layOutTarget();
  search();
};
page.filter.oninput = search;
page.clear.onclick = () => choose(page.table.value, null);
page.copy.onclick = () => {
  getSelection().selectAllChildren(page.curl); // all that a page without HTTPS can do
  navigator.clipboard?.writeText(page.curl.textContent);
};

latest(async () => {
  info = await ask("/info");
  page.model.textContent = `model ${info.model}`;
  const searchable = Object.keys(info.tables).filter((name) => name in info.targets);
  if (!searchable.length) throw new Error("No table of this model has an id, so there are no records to show.");
  page.table.replaceChildren(...searchable.map((name) => new Option(`${name} (${info.targets[name].toLocaleString()})`, name)));
  page.table.onchange();
})();
