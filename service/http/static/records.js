// How a record is named, described and linked to.
import { addressOf } from "./address.js";
import { element } from "./dom.js";
import { fieldsOf, info, isComparable, isUsers, relationOf } from "./schema.js";

const shortened = (text, length) => (text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text);

export function titleOf(table, { id, record }) {
  const title = record?.[info.tables[table]?.title];
  if (title !== undefined) return shortened(String(title), 120);
  return isUsers(table) ? `${relationOf(table, null).links[0].user} ${id}` : String(id);
}

/** A field's name is given where its value would not explain itself. */
export function valuesOf(table, record = {}) {
  const shown = fieldsOf(table).filter(
    ([name, field]) => name in record && name !== info.tables[table].title && isComparable(field),
  );
  return shown.map(([name, { type }]) => {
    const text = shortened([record[name]].flat().join(", "), 80);
    if (type === "date") return `${name} ${text.replace(/T(\d\d:\d\d).*/, " $1")}`;
    return type === "number" || type === "boolean" ? `${name} ${text}` : text;
  });
}

/** With the id, which tells namesakes apart when nothing else does. */
export function detailsOf(table, { id, record }) {
  const hasTitle = record?.[info.tables[table]?.title] !== undefined;
  return [...valuesOf(table, record), ...(hasTitle ? [`id\u00a0${id}`] : [])].join(" · ");
}

export const picture = (source) => String(source).startsWith("data:image/") && element("img", { src: source, alt: "" });

export function pictureOf(table, { record }) {
  const [name] = fieldsOf(table).find(([, field]) => field.type === "image") ?? [];
  return picture(record?.[name]);
}

/** A user's recommendations, or any other record's neighbours. */
export const queryAbout = (table, id) =>
  isUsers(table) ? { view: "user", table, user: id } : { view: "similar", table, id };

export const linkTo = (query, ...children) => element("a", { href: addressOf(query) }, ...children);
