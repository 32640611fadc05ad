import { action, card, done, element, go, link, meter, pager, soft, table } from "../dom.js";
import { bytes, number } from "../format.js";
import { form, needed } from "../forms.js";
import { bucketPath, call, session } from "../session.js";
import { restored, when, who } from "./bucket.js";

function quota({ used_bytes: used, quota_bytes: limit }) {
  if (limit === null) return soft("none");
  const share = limit ? (used ?? 0) / limit : 1;
  const words = used === null ? bytes(limit) : `${Math.floor(100 * share)}% of ${bytes(limit)}`;
  return [words, meter(share, share >= 1 ? "error" : share >= 0.9 ? "warning" : "")];
}

function bucketRow(bucket) {
  const unknown = soft(session().user ? "not shown" : "no answer");
  return [
    link("files", { bucket: bucket.name }, bucket.name),
    bucket.owner,
    bucket.files === null ? unknown : number(bucket.files),
    bucket.used_bytes === null
      ? ""
      : [bytes(bucket.used_bytes), bucket.versioning !== "off" && soft(" with old versions")],
    quota(bucket),
    bucket.trash_bytes === null ? "" : bytes(bucket.trash_bytes + bucket.snapshot_bytes),
    when(bucket.created),
  ];
}

export async function restoreBucket(name) {
  done(restored(await call("POST", bucketPath(name, "trash/restore"), { json: {} })));
}

async function make({ name }) {
  go("files", { bucket: (await call("POST", "/api/buckets", { json: { name } })).name });
}

export async function buckets(page, query) {
  const maker = session().makes_buckets && form("Make bucket", [needed("New bucket", "name")], make);
  page.append(element(".row.spread", {}, element("h1", {}, "Buckets"), maker));
  const [listed, removed] = await Promise.all([
    call("GET", "/api/buckets", { query }),
    call("GET", "/api/removed-buckets"),
  ]);
  const titles = ["Name", "Owner", "Files", "Size", "Quota", "Trash and snapshots", "Made"];
  const none = session().user ? "You own no bucket, and none is shared with you." : "There are no buckets yet.";
  page.append(pager("buckets", query, listed.next_after), table(titles, listed.buckets.map(bucketRow), none));
  const rows = removed.map((each) => [
    each.name,
    who(each),
    when(each.time),
    action("Restore", () => restoreBucket(each.name)),
  ]);
  if (rows.length) page.append(card("Removed buckets", table(["Name", "Removed by", "When", ""], rows)));
}
