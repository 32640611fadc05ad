import { action, done, element, pager, soft, table } from "../dom.js";
import { bytes, counted, duration } from "../format.js";
import { bucketPath, call } from "../session.js";
import { enterBucket, restored, when, who } from "./bucket.js";

async function restore(bucket, json) {
  const put = (overwrite) => call("POST", bucketPath(bucket, "trash/restore"), { json: { ...json, overwrite } });
  const first = await put(false);
  const question = `${first.in_the_way[0]} exists. Replace it? What it has now goes to the trash.`;
  done(restored(json.id && first.in_the_way.length && confirm(question) ? await put(true) : first));
}

async function empty(bucket, path) {
  if (!confirm(`Erase for good what the trash has of ${bucket}/${path}?`)) return;
  const { files, held_files: held } = await call("DELETE", bucketPath(bucket, "trash"), { query: { path } });
  done(`Erased ${counted(files, "item")}.${held ? ` A snapshot still holds ${held} of them.` : ""}`);
}

export async function trash(page, query) {
  const { bucket = "", prefix: path = "" } = query;
  const [rules, skip] = [await enterBucket(page, "trash", bucket, path), Number(query.after ?? 0)];
  const { rows, total } = await call("GET", bucketPath(bucket, "trash"), { query: { path, skip } });
  const cells = rows.map((row) => [
    element("span.name", {}, row.key),
    row.replaced ? "replaced" : "deleted",
    bytes(row.size),
    who(row),
    when(row.time),
    Boolean(rules.may.write) && action("Restore", () => restore(bucket, { path: row.key, id: row.id })),
  ]);
  const keeps = `What is deleted or replaced stays for ${duration(rules.trash_seconds)}, or less if drives fill up.`;
  const actions = [
    Boolean(rules.may.write) && action("Restore all", () => restore(bucket, { path })),
    Boolean(rules.may.manage) && action("Empty", () => empty(bucket, path), ".danger"),
  ];
  page.append(
    element(
      ".row.spread",
      {},
      soft(rules.trash_seconds ? keeps : "The trash is off."),
      total > 0 && element(".row.actions", {}, actions),
    ),
    pager("trash", query, skip + rows.length < total ? skip + rows.length : null),
    table(["Name", "Was", "Size", "By", "When", ""], cells, "The trash has nothing from here."),
  );
}
