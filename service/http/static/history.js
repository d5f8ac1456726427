// Lists of the items that a person has had, in which a result's reasons light up.
import { ask, lookUp } from "./api.js";
import { button, element, fill, note, problem } from "./dom.js";
import { linkTo, pictureOf, queryAbout, titleOf, valuesOf } from "./records.js";

const PAGE = 15;

/** `lines` stand under the item's name. */
export function itemRow(table, match, lines, control = null) {
  const title = titleOf(table, match);
  const name = match.record ? linkTo(queryAbout(table, match.id), title) : `${title} (not in ${table})`;
  const body = element(
    "div",
    { className: "body" },
    name,
    lines.map((line) => element("small", {}, line)),
  );
  return element("li", { "data-id": match.id }, pictureOf(table, match), body, control);
}

/** A user's rows of one interactions table, newest first, a page at a time. */
export async function historyList(link, items, user) {
  const list = element("ol", { className: "items" });
  const footer = element("div");

  async function load(after) {
    const parameters = new URLSearchParams({ [link.user]: user, limit: PAGE, ...(after && { after }) });
    const { records, next } = await ask(`/tables/${encodeURIComponent(link.table)}/records?${parameters}`);
    const found = await lookUp(
      items,
      records.map((row) => row[link.item]),
    );
    const rows = records.map((row) => {
      const match = found.get(row[link.item]) ?? { id: row[link.item] };
      return itemRow(items, match, [valuesOf(items, match.record).join(" · "), valuesOf(link.table, row).join(" · ")]);
    });
    list.append(...rows);
    fill(footer, next && button("Show older", () => loadOlder(next)), !list.children.length && note("None."));
    return rows;
  }

  async function loadOlder(after) {
    fill(footer, note("Loading…"));
    try {
      (await load(after))[0]?.querySelector("a")?.focus();
    } catch (error) {
      fill(
        footer,
        problem(error, () => loadOlder(after)),
      );
    }
  }

  await load(null);
  return element("div", {}, element("h3", {}, `${link.table}, newest first`), list, footer);
}

/** Marks a result's reasons in these lists while the pointer or the focus is on its row. */
export function markReasons(row, explanation) {
  const mark = (ids) => () => {
    for (const item of document.querySelectorAll(".items li"))
      item.classList.toggle("reason", ids.includes(item.dataset.id));
  };
  for (const event of ["mouseenter", "focusin"]) row.addEventListener(event, mark(explanation.map(({ id }) => id)));
  for (const event of ["mouseleave", "focusout"]) row.addEventListener(event, mark([]));
  return row;
}
