// What the served model holds, read from /info.
import { ask } from "./api.js";

export let info;

/** Each has `users`, `items`, and `links`: its interactions tables, with the names of their refs. */
export let relations;

export async function loadSchema() {
  info = await ask("/info");
  relations = [];
  for (const [table, { fields, roles }] of Object.entries(info.tables)) {
    if (!roles) continue;
    const [users, items] = roles.map((ref) => fields[ref].table);
    if (!relations.some((each) => each.users === users && each.items === items))
      relations.push({ users, items, links: [] });
    relationOf(users, items).links.push({ table, user: roles[0], item: roles[1] });
  }
}

/** Either table may be left open. */
export const relationOf = (users, items) =>
  relations.find((each) => each.users === (users ?? each.users) && each.items === (items ?? each.items));

export const isUsers = (table) => Boolean(relationOf(table, null) && !relationOf(null, table));

export const searchable = () => Object.keys(info.tables).filter((table) => info.tables[table].id !== null);

export const catalogues = () => searchable().filter((table) => !isUsers(table));

export const fieldsOf = (table) => Object.entries(info.tables[table]?.fields ?? {});

export const isOrdered = (field) => ["number", "date"].includes(field.type) && !field.columns;

export const isComparable = (field) =>
  isOrdered(field) || ["text", "category", "categories", "boolean"].includes(field.type);

/** The fields that make up a record's vector. In a linked table, the id stands for its history. */
export function weighted(table) {
  const names = fieldsOf(table)
    .filter(([, field]) => field.weight !== null)
    .map(([name]) => name);
  return info.tables[table].shares_space_with.length ? [...names, info.tables[table].id] : names;
}
