// Builds elements. Strings always become text nodes, so no value is ever read as markup.

const present = (children) => children.flat().filter((child) => child || child === 0);

/** Properties with a dash are attributes. Children may be lists, and false, null or "" for none. */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...present(children));
  return node;
}

export const fill = (node, ...children) => node.replaceChildren(...present(children));

export const byId = (id) => document.getElementById(id);

export const note = (...children) => element("p", { className: "quiet" }, ...children);

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);

export const labelled = (text, ...controls) =>
  element("label", { className: "row" }, element("span", {}, text), ...controls);

/** `options` are pairs of a value and its text. */
export function select(options, value, properties = {}) {
  const node = element(
    "select",
    properties,
    options.map(([own, text]) => new Option(text, own)),
  );
  if (options.some(([own]) => own === value)) node.value = value;
  return node;
}

export const chip = (text, remove) =>
  element("li", { className: "chip" }, element("span", {}, text), button("×", remove, { ariaLabel: `Remove ${text}` }));

export const problem = (error, retry) =>
  element(
    "div",
    { className: "problem", role: "alert" },
    element("p", {}, error.message),
    retry && button("Try again", retry),
  );
