// The API key, which is kept for this tab only, and the dialog that asks for it.
import { button, element, note } from "./dom.js";

let asking = null;

export const storedKey = () => sessionStorage.getItem("apiKey");

/** Resolves to whether a key was given. Requests that wait for one share the dialog. */
export function askForKey(reason) {
  asking ??= new Promise((resolve) => {
    const input = element("input", { type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "off" });
    const form = element(
      "form",
      { method: "dialog" },
      element("h2", { id: "key-reason" }, reason),
      element("label", {}, "Key", input),
      note("It is kept until this tab is closed."),
      element("button", { value: "use", className: "primary" }, "Use key"),
      " ",
      button("Cancel", () => dialog.close()),
    );
    const dialog = element("dialog", { "aria-labelledby": "key-reason" }, form);
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem("apiKey", input.value.trim());
      dialog.remove();
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

/** On a server with keys, asks for one before the first request, and adds a button to change it. */
export async function setUpKey(onChange) {
  if (!("needsKey" in document.documentElement.dataset)) return;
  const change = async () => (await askForKey("Use another key")) && onChange();
  document.querySelector("header .links").append(button("Change key", change));
  if (!storedKey()) await askForKey("This server needs a key");
}
