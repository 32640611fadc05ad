import { action, done, element, pill, soft, table } from "../dom.js";
import { field, form, needed, tick } from "../forms.js";
import { bucketPath, call } from "../session.js";
import { enterBucket } from "./bucket.js";

export function accessTable(rows) {
  async function revoke({ name, path }) {
    const [bucket, ...folders] = path.split("/");
    await call("DELETE", bucketPath(bucket, "shares"), { query: { name, prefix: folders.join("/") } });
    done(`${name} no longer has a share of ${path}.`);
  }
  const cells = rows.map((row) => [
    element("span.name", {}, row.path),
    row.kind === "public" ? pill("warning", row.name) : [row.name, row.kind === "group" && soft(" (group)")],
    row.access,
    [row.by, Boolean(row.note) && soft(`: ${row.note}`)],
    row.by === "share" && action("Revoke", () => revoke(row), ".danger"),
  ]);
  return table(["Path", "Who", "May", "By", ""], cells, "Nothing is shared.");
}

export async function sharing(page, { bucket = "", prefix = "" }) {
  await enterBucket(page, "sharing", bucket, prefix);
  async function share(json) {
    await call("PUT", bucketPath(bucket, "shares"), { json });
    done(`Shared with ${json.name}.`);
  }
  const listing = element(".stack");
  async function draw(withFiles) {
    const rows = await call("GET", bucketPath(bucket, "shares"), { query: { with_files: withFiles } });
    const rest = element(
      "p",
      {},
      soft("A file's own ACL can let others read it too. "),
      action("Check every file", () => draw(true)),
    );
    listing.replaceChildren(accessTable(rows), ...(withFiles ? [] : [rest]));
  }
  const fields = [
    needed("User or group", "name"),
    field("Folder, if not all", { name: "prefix", value: prefix }),
    tick("May write", "write"),
  ];
  page.append(form("Share", fields, share), listing);
  await draw(false);
}
