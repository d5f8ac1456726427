// Shows openapi.json, with examples for the served model.
import { ask } from "./api.js";
import { byId, element, fill, note, problem } from "./dom.js";
import { loadExamples } from "./examples.js";
import { setUpKey } from "./key.js";
import { loadSchema } from "./schema.js";
import { tryIt } from "./try_it.js";

let api;
let hasExamples = false;

const resolve = (schema) => (schema?.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema);
const schemaOf = (part) => resolve(part?.content?.["application/json"]?.schema);
const withCode = (text = "") => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

function typeOf(given) {
  const schema = resolve(given);
  if (schema.anyOf)
    return schema.anyOf
      .filter((one) => one.type !== "null")
      .map(typeOf)
      .join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.type === "array") return `[${typeOf(schema.items ?? {})}]`;
  return schema.properties
    ? `{${Object.keys(schema.properties).join(", ")}}`
    : [schema.type ?? "any"].flat().join(" or ");
}

function keys(title, properties = {}) {
  const row = ([name, key]) => {
    const byDefault = key.default != null && ` Default: ${JSON.stringify(key.default)}.`;
    const about = element("dd", {}, withCode(key.description), byDefault, " ", element("small", {}, typeOf(key)));
    return [element("dt", {}, element("code", {}, name)), about];
  };
  const rows = Object.entries(properties).flatMap(row);
  return rows.length > 0 && [element("h3", {}, title), element("dl", {}, rows)];
}

/** `examplesOf` is null while the served model is unknown. */
function operation(method, path, about, examplesOf) {
  const request = schemaOf(about.requestBody);
  const examples = request || path.includes("{") ? examplesOf?.(`${method} ${path}`) : [{}];
  const none = examples
    ? "The served model has no table to which this applies."
    : "Examples appear once the served model can be read.";
  const parameters = (about.parameters ?? []).map(({ name, schema }) => [name, schema]);
  return element(
    "details",
    {},
    element("summary", {}, element("b", {}, method), " ", element("code", {}, path)),
    element("p", {}, withCode(about.description)),
    element("h3", {}, "Try it"),
    examples?.length ? tryIt(method, path, Boolean(request), examples) : note(none),
    keys("Parameters", Object.fromEntries(parameters)),
    keys("Request", request?.properties),
    keys("Answer", schemaOf(about.responses[200])?.properties),
  );
}

function showOperations(examplesOf) {
  const each = ([path, methods]) =>
    Object.entries(methods).map(([method, about]) => operation(method.toUpperCase(), path, about, examplesOf));
  fill(byId("operations"), Object.entries(api.paths).flatMap(each));
}

async function render() {
  fill(byId("status"), note("Loading…"));
  try {
    api ??= await ask("/openapi.json");
    await loadSchema();
    showOperations(await loadExamples());
    hasExamples = true;
    fill(byId("status"));
  } catch (error) {
    if (api) showOperations(null);
    fill(byId("status"), problem(error, render));
  }
}

// A new key leaves the forms as they are, so that a refused request can be sent again.
await setUpKey(() => hasExamples || render());
render();
