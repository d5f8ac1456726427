// Shows openapi.json, with a form to try each operation.
import { ask, element, send } from "./common.js";

const api = await ask("/openapi.json");
const resolve = (schema) => (schema?.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema);
const schemaOf = (part) => resolve(part?.content?.["application/json"]?.schema);

function typeOf(given) {
  const schema = resolve(given);
  if (schema.anyOf) return schema.anyOf.filter((one) => one.type !== "null").map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.type === "array") return `[${typeOf(schema.items ?? {})}]`;
  return schema.properties ? `{${Object.keys(schema.properties).join(", ")}}` : [schema.type ?? "any"].flat().join(" or ");
}

function keys(title, schema) {
  if (!schema?.properties) return [];
  const rows = Object.entries(schema.properties).map(([name, key]) => {
    const about = [key.description, key.default != null && `Default: ${JSON.stringify(key.default)}`];
    const cells = [element("code", {}, name), element("small", {}, typeOf(key)), about.filter(Boolean).join(" ")];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  return [element("h2", {}, title), element("table", {}, ...rows)];
}

function operation(path, method, about) {
  const request = schemaOf(about.requestBody);
  const address = element("input", { value: path, ariaLabel: "Path" });
  const example = JSON.stringify(request?.examples?.[0] ?? {}, null, 2);
  const body = element("textarea", { rows: 7, value: example, hidden: !request, ariaLabel: "Body" });
  const answer = element("pre", { hidden: true });
  async function run() {
    const response = await send(method, address.value, request && body.value);
    Object.assign(answer, { hidden: false, textContent: `${response.status}\n${await response.text()}` });
  }
  return element(
    "details",
    {},
    element("summary", {}, element("b", {}, method), element("code", {}, path)),
    element("p", {}, about.description ?? ""),
    ...keys("Request", request),
    ...keys("Answer", schemaOf(about.responses[200])),
    element("h2", {}, "Try it"),
    address,
    body,
    element("button", { onclick: run }, "Send"),
    answer,
  );
}

document.querySelector("main").append(
  element("p", {}, "An error is ", element("code", {}, '{"error": {"code", "message", "field"}}'), "."),
  ...Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, about]) => operation(path, method.toUpperCase(), about)),
  ),
);
