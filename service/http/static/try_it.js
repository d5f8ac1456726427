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

  async function run() {
    const isLatest = start();
    fill(outcome, note("Waiting for the server…"));
    try {
      const needsRecord = example.before && (address.value + body.value).includes(example.names);
      const prepared = needsRecord
        ? await send("PUT", example.before.path, JSON.stringify(example.before.body))
        : { ok: true };
      const { status, ok, text } = prepared.ok
        ? await send(method, address.value, hasBody ? body.value : undefined)
        : prepared;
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
