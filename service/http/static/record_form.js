// The fields of the record that is asked about. An edit turns a stored record into a new one.
import { edit } from "./address.js";
import { chip, element, fill, labelled, select } from "./dom.js";
import { picture } from "./records.js";
import { fieldsOf } from "./schema.js";
import { valuePicker } from "./values.js";

const MAX_IMAGE_SIDE = 448;

/** An address cannot hold a whole photograph, and encoders look at fewer pixels than this. */
async function shrunk(source) {
  const image = element("img", { src: source });
  await image.decode();
  const scale = MAX_IMAGE_SIDE / Math.max(image.width, image.height);
  if (scale >= 1) return source;
  const canvas = element("canvas", { width: Math.ceil(image.width * scale), height: Math.ceil(image.height * scale) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/webp");
}

const dataUri = (file) =>
  new Promise((resolve) =>
    Object.assign(new FileReader(), { onload: ({ target }) => resolve(target.result) }).readAsDataURL(file),
  );

function categoryRow(table, name, isList, value, set) {
  const chips = element("ul", { className: "chips" });
  let chosen = [value ?? []].flat();

  function change(values) {
    chosen = values;
    set(isList ? values : values[0]);
    showChips();
    input.querySelector("input").focus();
  }

  const showChips = () =>
    fill(
      chips,
      chosen.map((own) => chip(String(own), () => change(chosen.filter((other) => other !== own)))),
    );
  const choose = (values) => change(isList ? [...new Set([...chosen, ...values])] : values.slice(0, 1));
  const input = valuePicker(table, name, { label: name, choose, allowsNew: true });
  showChips();
  return element("div", { className: "row" }, element("span", {}, name), element("div", {}, chips, input));
}

function imageRow(name, value, set) {
  const preview = element("div", { className: "preview" }, picture(value));
  async function onchange({ target }) {
    const source = target.files[0] && (await dataUri(target.files[0]));
    fill(preview, picture(source));
    set(source);
  }
  return element("div", {}, labelled(name, element("input", { type: "file", accept: "image/*", onchange })), preview);
}

function fieldRow(table, name, field, value, set) {
  if (field.type.startsWith("categor")) return categoryRow(table, name, field.type === "categories", value, set);
  if (field.type === "boolean") {
    const options = [
      ["", "(missing)"],
      ["true", "true"],
      ["false", "false"],
    ];
    return labelled(name, select(options, String(value), { onchange: ({ target }) => set(target.value, target) }));
  }
  if (field.type === "image") return imageRow(name, value, set);
  const isNumbers = field.type === "vector" || field.columns;
  const oninput = ({ target }) => set(isNumbers && target.value ? target.value.split(",") : target.value, target);
  return labelled(
    name,
    element("input", { value: String(value ?? ""), placeholder: isNumbers ? "1, 2, 3" : field.type, oninput }),
  );
}

export function recordForm(table, record) {
  const fields = fieldsOf(table).filter(([, field]) => field.weight !== null);
  const draft = new Map(fields.filter(([name]) => Object.hasOwn(record, name)).map(([name]) => [name, record[name]]));
  const set = (name) => async (value, control) => {
    if (value?.length) draft.set(name, value);
    else draft.delete(name);
    for (const [own, { type }] of fields) {
      // What the browser cannot decode is sent as it is, for the server to read or refuse.
      if (type === "image" && draft.has(own)) draft.set(own, await shrunk(draft.get(own)).catch(() => draft.get(own)));
    }
    edit({ id: null, record: Object.fromEntries(draft) }, control);
  };
  return fields.map(([name, field]) => fieldRow(table, name, field, draft.get(name), set(name)));
}
