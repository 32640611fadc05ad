// Versions and the log, of a folder or of one file.
import { action, card, done, element, go, link, pager, pill, soft, table } from "../dom.js";
import { bytes, duration, number } from "../format.js";
import { choice, form } from "../forms.js";
import { bucketPath, call } from "../session.js";
import { enterBucket, when, who } from "./bucket.js";
import { download } from "./changes.js";

const SHOWN_CHANGES = 500;
const SPANS = [
  [3600, "hour"],
  [86400, "day"],
  [7 * 86400, "week"],
  [3650 * 86400, "all that is kept"],
];

function versionRow(bucket, rules, { key, version, size, modified, latest, delete_marker: isMarker }) {
  async function restore() {
    await call("POST", bucketPath(bucket, "versions/restore"), { query: { key, version } });
    done(`That version of ${key} is now the newest.`);
  }
  async function erase() {
    const effect = isMarker ? "The version before it counts again." : "It then no longer counts towards the quota.";
    if (!confirm(`Delete this ${isMarker ? "delete marker" : "version"} of ${key}? ${effect}`)) return;
    await call("DELETE", bucketPath(bucket, "file"), { query: { key, version } });
    done("Deleted.");
  }
  const actions = [
    !isMarker && action("Download", () => download(bucket, key, version)),
    !isMarker && !latest && Boolean(rules.may.write) && action("Restore", restore),
    Boolean(rules.may.delete_versions) && action("Delete version", erase, ".danger"),
  ];
  const state = isMarker ? pill("note", "deleted") : latest ? pill("ok", "newest") : soft("old");
  return [
    link("file", { bucket, key }, key),
    state,
    isMarker ? "" : bytes(size),
    when(modified),
    element(".row.actions", {}, actions),
  ];
}

async function versions(bucket, rules, path, query) {
  const { after, after_version } = query;
  const listed = await call("GET", bucketPath(bucket, "versions"), { query: { prefix: path, after, after_version } });
  const isFolder = /(^|\/)$/.test(path);
  const rows = listed.versions
    .filter(({ key }) => isFolder || key === path)
    .map((row) => versionRow(bucket, rules, row));
  const pages =
    isFolder && pager("history", query, listed.next_after, { after_version: listed.next_after_version ?? "" });
  return card("Versions", pages, table(["Name", "State", "Size", "Made", ""], rows, "There are none."));
}

async function log(page, bucket, path, seconds) {
  let [rows, total, bookmark, more] = [[], 0, "", true];
  while (more && page.isConnected) {
    const found = await call("GET", bucketPath(bucket, "log"), { query: { path, since_seconds: seconds, bookmark } });
    ({ bookmark, more } = found);
    [rows, total] = [[...rows, ...found.rows].slice(-SHOWN_CHANGES), total + found.rows.length];
  }
  const cells = rows.toReversed().map((row) => {
    const names = row.source || row.target ? `${row.source || "elsewhere"} → ${row.target || "elsewhere"}` : row.key;
    const what = element("span.name", {}, [names, row.detail].filter(Boolean).join(": "));
    return [what, row.action, who(row), soft(row.address), when(row.time)];
  });
  const cut = total > rows.length && soft(`These are the last ${number(rows.length)} of ${number(total)}.`);
  return [table(["What", "Action", "Who", "From", "When"], cells, "Nothing has changed in that time."), cut];
}

export async function drawPast(page, bucket, rules, path, query) {
  if (rules.versioning !== "off") page.append(await versions(bucket, rules, path, query));
  const since = query.since ?? `${query.bucket ? 86400 : SPANS.at(-1)[0]}`;
  const spans =
    Boolean(query.bucket) &&
    form("Show", [choice("In the last", "since", SPANS, since)], (values) => go("history", { ...query, ...values }));
  const off = [
    "The log is off, so nothing says who changed what. ",
    Boolean(rules.may.manage) && link("settings", { bucket }, "Turn it on."),
  ];
  const kept = rules.log_seconds && [
    soft(`The log keeps a change for ${duration(rules.log_seconds)}.`),
    spans,
    await log(page, bucket, path, since),
  ];
  page.append(card("Changes", kept || element("p.soft", {}, off)));
}

export async function history(page, query) {
  const { bucket = "", prefix = "" } = query;
  await drawPast(page, bucket, await enterBucket(page, "history", bucket, prefix), prefix, query);
}
