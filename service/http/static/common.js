// What both pages share: building elements, and calling the service with a key if it wants one.

/** Children that are strings become text nodes, so no value is ever read as markup. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const hasKey = () => sessionStorage.apiKey !== undefined;

let asking = null;

function askForKey() {
  asking ??= new Promise((resolve) => {
    const input = element("input", { type: "password", id: "key", required: true });
    const prompt = hasKey() ? "That key was refused. Another key" : "This server needs a key";
    const label = element("label", {}, prompt, input);
    const form = element("form", { method: "dialog" }, label, element("p", {}, element("button", {}, "Use key")));
    const dialog = element("dialog", {}, form);
    dialog.onclose = () => {
      sessionStorage.apiKey = input.value.replace(/[^!-~]/g, "");
      dialog.remove();
      asking = null;
      resolve();
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

/** Paths are relative, so that the pages also work under a proxy's prefix. */
export async function send(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.apiKey}`;
  const response = await fetch(`.${path}`, { method, headers, body });
  if (response.status !== 401) return response;
  await askForKey();
  return send(method, path, body);
}

export async function ask(path, body) {
  const response = await send(body ? "POST" : "GET", path, body && JSON.stringify(body));
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}
