// A picker of the values that a field holds.
import { ask } from "./api.js";
import { picker } from "./picker.js";

const MAX_TYPED_VALUES = 10;

/** `choose` gets a list, as several may be typed at once. With `allowsNew`, any text is a value. */
export function valuePicker(table, field, { label, choose, allowsNew = false }) {
  const matching = async (text, limit) =>
    (await ask("/browse/values", { table, field, text: text.slice(0, 256), limit })).data;

  async function find(text) {
    const choices = (await matching(text, 8)).map(({ value, count }) => ({
      title: String(value),
      details: `${count.toLocaleString()} in ${table}`,
      values: [value],
    }));
    const parts = text
      .split(/[,;|]/)
      .map((part) => part.trim())
      .filter(Boolean)
      .slice(0, MAX_TYPED_VALUES);
    if (!choices.length && parts.length > 1) {
      const best = await Promise.all(
        parts.map(async (part) => (await matching(part, 1))[0]?.value ?? (allowsNew ? part : null)),
      );
      if (!best.includes(null))
        choices.push({ title: best.join(" + "), details: `${best.length} values`, values: best });
    }
    if (allowsNew && text && !choices.some(({ title }) => title === text))
      choices.push({ title: text, details: "a new value", values: [text] });
    return choices;
  }

  return picker({ label, placeholder: "Choose or type", find, choose: ({ values }) => choose(values) });
}
