import { action, address, element, pill, soft, table } from "./dom.js";
import { bytes, date } from "./format.js";
import { bucketPath, call } from "./session.js";

export async function images(page) {
  page.append(element("h1", {}, "Block images"));
  async function measure(name, button) {
    button.textContent = "Measuring…";
    button.replaceWith(bytes((await call("GET", "/api/images/usage", { query: { name } })).used_bytes));
  }
  const rows = (await call("GET", "/api/images")).map(({ name, size, created, parent, complete, holders }) => {
    const isSnapshot = name.includes("@");
    return [
      element(isSnapshot ? ".name.branch" : "b.name", {}, name),
      !complete ? "unfinished import" : isSnapshot ? "snapshot" : parent ? `clone of ${parent}` : "image",
      bytes(size),
      !isSnapshot && action("Measure", (event) => measure(name, event.target)),
      holders.join(", ") || soft("nobody"),
      soft(date(created)),
    ];
  });
  const none = ["There are no images yet. To make one: ", element("code", {}, "crushstore image create NAME 10G")];
  page.append(table(["Name", "Kind", "Size", "Stored", "Open by", "Made"], rows, none));
}

export async function locate(page, { path = "" }) {
  const field = element("input.wide", {
    value: path,
    required: "",
    placeholder: "bucket/folder/file",
    "aria-label": "Bucket and key",
  });
  const submit = () => (location.hash = address("locate", { path: field.value }));
  page.append(
    element("h1", {}, "Where is a key?"),
    element(
      "p.soft",
      {},
      "No server is asked where data is. A name hashes to a placement group (PG), and CRUSH turns that into OSDs. The first is the primary.",
    ),
    element("form.row", { submit }, field, element("button", {}, "Locate")),
  );
  if (!path) return;
  const [, bucket, key] = path.match(/^(?:s3:\/\/|crush:\/\/)?([^/]+)\/(.+)$/s) ?? [];
  if (!key) throw new Error("Give a bucket and a key, as in photos/cat.jpg");
  const rows = (await call("GET", bucketPath(bucket, "locate"), { query: { key } })).map((step) => [
    [element("b", {}, step.role), element("p.soft", {}, step.why)],
    element("code", {}, step.object),
    element("code", {}, step.hash.toString(16).padStart(8, "0")),
    step.pg,
    element(
      ".row",
      {},
      step.copies.map(({ osd, host, up }) => pill(up ? "ok" : "error", `osd.${osd} on ${host}${up ? "" : ", down"}`)),
    ),
  ]);
  page.append(table(["Step", "Object", "Hash", "PG", "Copies"], rows));
}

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
    element("p", {}, "From the cluster's folder: ", element("code", {}, example)),
    table(["Method", "Path", "Takes", "Does"], rows),
  );
}
