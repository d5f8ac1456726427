// The form that sends one operation's examples, or what was typed over them.
import { runs, send } from "./api.js";
import { button, element, fill, labelled, note, problem, select } from "./dom.js";

/** Indents the text itself, as parsing would round long numbers. A vector stays on one line. */
function indented(text) {
  let depth = 0;
  const line = (change = 0) => `\n${"  ".repeat(Math.max((depth += change), 0))}`;
  const tokens = /"(?:[^"\\]|\\.)*"|\[[-\d.,e+]*\]|\{\}|[{}[\],:]/g;
  const spaced = {
    "{": () => `{${line(1)}`,
    "[": () => `[${line(1)}`,
    "}": () => `${line(-1)}}`,
    "]": () => `${line(-1)}]`,
    ",": () => `,${line()}`,
    ":": () => ": ",
  };
  return text.startsWith("{") ? text.replace(tokens, (token) => spaced[token]?.() ?? token) : text;
}

export function tryIt(method, path, hasBody, examples) {
  const address = element("input", { spellcheck: false });
  const body = element("textarea", { spellcheck: false });
  const remark = element("div");
  const outcome = element("div", { className: "outcome", role: "status" });
  const start = runs();
  let example;

  function use(position) {
    example = examples[position];
    address.value = example.path ?? path;
    body.value = JSON.stringify(example.body ?? {}, null, 2);
    body.rows = Math.min(body.value.split("\n").length, 16);
    fill(remark, example.note && element("p", { className: "warning" }, example.note));
    start();
    fill(outcome);
  }

  /** The record that an example needs exists only for its request, whatever that answers. */
  async function sendExample() {
    const [{ before, after, names }, target, text] = [example, address.value, body.value];
    const sendOwn = () => send(method, target, hasBody ? text : undefined);
    if (!before || !(target + text).includes(names)) return sendOwn();
    const prepared = await send("PUT", before.path, JSON.stringify(before.body));
    return prepared.ok ? sendOwn().finally(() => send("POST", after.path, JSON.stringify(after.body))) : prepared;
  }

  async function run() {
    const isLatest = start();
    fill(outcome, note("Waiting for the server…"));
    try {
      const { status, ok, text } = await sendExample();
      const hint = status === 403 && " To write, give a write key under “Change key”.";
      const verdict = element(
        "p",
        { className: ok ? "success" : "problem" },
        element("b", {}, `Status ${status}.`),
        hint,
      );
      if (isLatest()) fill(outcome, verdict, element("pre", { tabIndex: 0 }, indented(text)));
    } catch (error) {
      if (isLatest()) fill(outcome, problem(error));
    }
  }

  use(0);
  const titles = examples.map(({ title = "Example" }, at) => [String(at), title]);
  return [
    examples.length > 1 && labelled("Example", select(titles, "0", { onchange: ({ target }) => use(target.value) })),
    labelled("Path", address),
    hasBody && labelled("Body", body),
    remark,
    button("Send", run, { className: "primary" }),
    outcome,
  ];
}
