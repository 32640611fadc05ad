import { code, element, soft, table } from "../dom.js";
import { call } from "../session.js";

export async function api(page) {
  const specification = await call("GET", "/openapi.json");
  const example = `curl -H "Authorization: Bearer $(cat admin.token)" ${location.origin}/api/status`;
  function inputs({ parameters = [], requestBody }) {
    const body = requestBody?.content["application/json"]?.schema.$ref.split("/").at(-1);
    const fields = body
      ? `{${Object.keys(specification.components.schemas[body].properties).join(", ")}}`
      : requestBody && "the bytes";
    return [...parameters.filter((each) => each.in === "query").map((each) => each.name), fields]
      .filter(Boolean)
      .join(", ");
  }
  const rows = Object.entries(specification.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => [
      element("b", {}, method.toUpperCase()),
      path,
      soft(inputs(operation)),
      operation.description.replaceAll("`", ""),
    ]),
  );
  page.append(
    element(".row.spread", {}, element("h1", {}, "Admin API"), element("a", { href: "/openapi.json" }, "openapi.json")),
    element("p", {}, "From the cluster's folder: ", code(example)),
    table(["Method", "Path", "Takes", "Does"], rows),
  );
}
