// A text box with a list of choices that the server finds (the ARIA combobox pattern).
import { pause, runs } from "./api.js";
import { element, fill } from "./dom.js";

let pickers = 0;

/** `find` resolves a text to choices with a `title` and maybe `details`. `choose` gets one. */
export function picker({ label, placeholder = "", find, choose }) {
  const id = `choices-${++pickers}`;
  const start = runs();
  const input = element("input", {
    role: "combobox",
    ariaLabel: label,
    placeholder,
    autocomplete: "off",
    spellcheck: false,
  });
  const list = element("ul", { id, role: "listbox", ariaLabel: label });
  const status = element("p", { role: "status", className: "quiet" });
  const popup = element("div", { className: "popup", onmousedown: (event) => event.preventDefault() }, list, status);
  let choices = [];
  let active = 0;
  let searching = null; // for the text in the box, while the popup is open

  function show(found, message = "") {
    choices = found;
    status.textContent = message;
    list.hidden = !found.length;
    input.ariaExpanded = String(!list.hidden);
    const option = (choice, at) =>
      element(
        "li",
        { id: `${id}-${at}`, role: "option", onclick: () => pick(choice) },
        choice.title,
        element("small", {}, choice.details),
      );
    fill(list, found.map(option));
    activate(0);
  }

  function activate(position) {
    active = (position + choices.length) % (choices.length || 1);
    [...list.children].forEach((option, at) => (option.ariaSelected = String(at === active)));
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  async function search() {
    const isLatest = start();
    show([], "Searching…");
    await pause();
    try {
      const found = isLatest() ? await find(input.value.trim()) : [];
      if (isLatest()) show(found, found.length ? "" : "Nothing matches.");
    } catch (error) {
      if (isLatest()) show([], error.message);
    }
  }

  function close() {
    start();
    searching = null;
    show([]);
  }

  function pick(choice) {
    input.value = "";
    close();
    choose(choice);
  }

  input.setAttribute("aria-controls", id);
  input.oninput = () => (searching = search());
  input.onclick = () => (searching ??= search());
  input.onblur = close;
  input.onkeydown = async (event) => {
    if (event.key === "Escape") close();
    if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    const wasOpen = searching !== null;
    if (!wasOpen && event.key === "Enter" && !input.value) return;
    // A key acts on the choices for what was typed before it, however late they arrive.
    const own = (searching ??= search());
    await own;
    if (own !== searching || !choices.length) return;
    if (event.key === "Enter") pick(choices[active]);
    else if (wasOpen) activate(active + (event.key === "ArrowDown" ? 1 : -1));
  };
  close();
  return element("div", { className: "picker" }, input, popup);
}
