// Example requests for each operation, made of the served model's own tables and records.
import { ask } from "./api.js";
import { catalogues, fieldsOf, info, isComparable, isOrdered, relations, searchable } from "./schema.js";

const EXAMPLE_ID = "docs-example";
const WRITES = `This changes live data, but only the record "${EXAMPLE_ID}", and needs a write key.`;
const RECORDS = "/tables/{table}/records";

const recordsPath = (table) => `/tables/${encodeURIComponent(table)}/records`;

async function sampleOf(table) {
  const { data } = await ask("/browse", { table, limit: 20 });
  const size = (match) => (match.embedding ? Object.keys(match.record).length : 0);
  return data.toSorted((a, b) => size(b) - size(a));
}

/** Short values only, unless the record has no other. A table without ids gets made-up ones. */
function valuesOf(table, stored) {
  const label = info.tables[table].label?.field;
  const madeUp = {
    text: "an example",
    category: "example",
    categories: ["example"],
    number: 1,
    date: "2024-03-31",
    boolean: true,
  };
  const fields = fieldsOf(table).filter(
    ([name, field]) => name !== label && (stored ? name in stored : isComparable(field)),
  );
  const short = fields.filter(([, field]) => isComparable(field));
  const valueOf = (name, { type }) =>
    stored && type === "text" ? stored[name].slice(0, 200).toWellFormed() : (stored?.[name] ?? madeUp[type]);
  return Object.fromEntries((short.length ? short : fields).map(([name, field]) => [name, valueOf(name, field)]));
}

function filterFor(table, record) {
  const fields = fieldsOf(table).filter(([name]) => name in record);
  const [category] = fields.find(([, field]) => field.type.startsWith("categor")) ?? [];
  const [ordered] = fields.find(([, field]) => isOrdered(field)) ?? [];
  return {
    ...(category && { [category]: { $in: [record[category]].flat() } }),
    ...(ordered && { [ordered]: { $gte: record[ordered] } }),
  };
}

async function ofCatalogue(table) {
  const [first, second = first] = await sampleOf(table);
  if (!first) return {};
  const { id } = first;
  const record = valuesOf(table, first.record);
  const [field] = Object.keys(record).filter((name) => isComparable(info.tables[table].fields[name]));
  const filter = filterFor(table, record);
  const visit = {
    table: relations.find((each) => each.items === table)?.users,
    target: table,
    history: [id, second.id],
    k: 5,
  };
  const own = { [info.tables[table].id]: EXAMPLE_ID };
  const put = { path: recordsPath(table), body: { records: [{ ...own, ...record }] } };
  const remove = { path: `/tables/${encodeURIComponent(table)}/delete`, body: { records: [EXAMPLE_ID] } };
  const note = `${WRITES} It is written first, and is gone afterwards.`;
  const onExample = (path, body) => [{ path, body, before: put, after: remove, note, names: EXAMPLE_ID }];
  const change = field ? { [field]: record[field] } : {};
  return {
    "POST /similar": [
      { title: "Like a stored record", body: { table, id, k: 5, include: ["record", "explanation"] } },
      field && { title: "Like a new record", body: { table, record, k: 5 } },
      field && { title: "With a filter", body: { table, id, k: 5, filter, include: ["record"] } },
      field && { title: "With a boost", body: { table, id, k: 5, boost: [{ filter, add: 0.1 }] } },
    ],
    "POST /similar/batch": [{ body: { queries: [first, second].map((match) => ({ table, id: match.id, k: 3 })) } }],
    "POST /recommend": [{ title: "For a visit", body: { ...visit, include: ["explanation"] } }],
    "POST /recommend/batch": [{ body: { queries: [visit] } }],
    "POST /embed": [{ body: { table, records: [{ [info.tables[table].id]: id, ...record }] } }],
    "POST /browse": [{ body: { table, text: String(record[info.tables[table].title] ?? id), limit: 2 } }],
    "POST /browse/records": [{ body: { table, ids: [id] } }],
    "POST /browse/values": [field && { body: { table, field: Object.keys(filter)[0] ?? field } }],
    [`GET ${RECORDS}/{id}`]: [{ path: `${put.path}/${encodeURIComponent(id)}` }],
    [`PUT ${RECORDS}`]: [{ ...put, note: `${WRITES} The DELETE example removes it.` }],
    [`PATCH ${RECORDS}`]: onExample(put.path, { records: [{ ...own, ...change }] }),
    [`PATCH ${RECORDS}/{id}`]: onExample(`${put.path}/${EXAMPLE_ID}`, change),
    [`DELETE ${RECORDS}/{id}`]: onExample(`${put.path}/${EXAMPLE_ID}`),
    "POST /tables/{table}/delete": onExample(remove.path, remove.body),
  };
}

async function ofUsers({ users, items, links: [link] }) {
  const [first] = await sampleOf(users);
  if (!first) return {};
  const body = { table: users, target: items, user: first.id, k: 5, include: ["record", "explanation"] };
  return {
    "POST /recommend": [{ title: "For a user", body }],
    [`GET ${RECORDS}`]: [
      { path: `${recordsPath(link.table)}?${new URLSearchParams({ [link.user]: first.id, limit: 5 })}` },
    ],
  };
}

async function ofLabel(table) {
  const record = valuesOf(table, info.tables[table].id ? (await sampleOf(table))[0]?.record : null);
  for (const [name, field] of fieldsOf(table))
    if (field.type === "ref") record[name] = (await sampleOf(field.table))[0]?.id;
  const examples = [{ title: `A record of ${table}`, body: { table, records: [record] } }];
  return { "POST /predict": examples, "POST /embed": examples };
}

/** Resolves to a function from "METHOD /path" to its examples. Each may have a `title`, `path`,
 *  `body` and `note`, and while it `names` that record, a PUT `before` it and a POST `after`. */
export async function loadExamples() {
  const catalogue = catalogues()[0] ?? searchable()[0];
  const labelled = Object.keys(info.tables).find((table) => info.tables[table].label);
  const groups = await Promise.all([
    relations[0] && ofUsers(relations[0]),
    catalogue && ofCatalogue(catalogue),
    labelled && ofLabel(labelled),
  ]);
  return (operation) => groups.flatMap((group) => group?.[operation] ?? []).filter(Boolean);
}
