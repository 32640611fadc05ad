import { action, card, done, element, link, pager, table } from "../dom.js";
import { bytes, counted } from "../format.js";
import { count, form, needed } from "../forms.js";
import { bucketPath, call } from "../session.js";
import { enterBucket, restored, when } from "./bucket.js";

const pathOf = (bucket, name, rest = "") => bucketPath(bucket, `snapshots/${encodeURIComponent(name)}${rest}`);

async function restore(bucket, name, path) {
  const question = `Make ${bucket}/${path} what it was in ${name}? What came later is deleted, as by hand.`;
  if (confirm(question)) done(restored(await call("POST", pathOf(bucket, name, "/restore"), { query: { path } })));
}

async function remove(bucket, name) {
  if (!confirm(`Remove the snapshot ${name}? This cannot be undone.`)) return;
  await call("DELETE", pathOf(bucket, name));
  done(`Removed ${name}.`);
}

function makers(bucket, { schedule }) {
  async function take(json) {
    done(`Took ${(await call("POST", bucketPath(bucket, "snapshots"), { json })).name}.`);
  }
  async function save(values) {
    const json = Object.fromEntries(Object.entries(values).map(([period, kept]) => [period, kept ?? 0]));
    await call("PUT", bucketPath(bucket, "schedule"), { json });
    done("Saved the schedule.");
  }
  const periods = Object.entries(schedule).map(([period, kept]) => count(`Keep ${period}`, period, kept));
  return element(
    ".row.spread.bottom",
    {},
    form("Take snapshot", [needed("Name", "name")], take),
    form("Save schedule", periods, save),
  );
}

async function changes(bucket, rules, query) {
  const { diff: name, prefix: path, after } = query;
  const listed = await call("GET", pathOf(bucket, name, "/diff"), { query: { path, after } });
  const rows = listed.changes.map(({ key, change, size }) => [
    element("span.name", {}, key),
    change,
    bytes(size),
    change !== "added" && Boolean(rules.may.write) && action("Restore", () => restore(bucket, name, key)),
  ]);
  const title = `${counted(listed.total, "change")} since ${name}`;
  return card(
    title,
    pager("snapshots", query, listed.next_after),
    table(["Name", "Was", "Size", ""], rows, "Nothing has changed."),
  );
}

export async function snapshots(page, query) {
  const { bucket = "", prefix = "" } = query;
  const rules = await enterBucket(page, "snapshots", bucket, prefix);
  if (query.diff) return page.append(await changes(bucket, rules, query));
  const rows = (await call("GET", bucketPath(bucket, "snapshots")))
    .toReversed()
    .map(({ name, created, user }) => [
      link("files", { bucket: `${bucket}@${name}`, prefix }, name),
      user || "the schedule",
      when(created),
      element(
        ".row.actions",
        {},
        link("snapshots", { bucket, prefix, diff: name }, "Changes since"),
        Boolean(rules.may.write) && action("Restore", () => restore(bucket, name, prefix)),
        Boolean(rules.may.manage) && action("Remove", () => remove(bucket, name), ".danger"),
      ),
    ]);
  if (rules.may.manage) page.append(makers(bucket, rules));
  page.append(table(["Name", "Taken by", "When", ""], rows, "There are no snapshots."));
}
