// What can be done to files and folders, from a listing or from a file's own page. A folder's key ends in a slash.
import { action, announce, done, element, notify, redraw } from "../dom.js";
import { counted, duration } from "../format.js";
import { bucketPath, call } from "../session.js";
import { folderOf, restored } from "./bucket.js";

const isFolder = (key) => key.endsWith("/");

export async function download(bucket, key, version) {
  const { url } = await call("POST", bucketPath(bucket, "link"), { query: { key, version } });
  element("a", { href: url, download: "" }).click();
}

// Returns the new key, if there is one.
export async function rename(bucket, key) {
  const old = key.slice(folderOf(key).length).replace(/\/$/, "");
  const name = prompt(`A new name for ${old}:`, old)?.replace(/\/$/, "");
  if (!name || name === old) return null;
  const target = `${folderOf(key)}${name}${isFolder(key) ? "/" : ""}`;
  await call("POST", bucketPath(bucket, "rename"), { json: { source: key, target } });
  return target;
}

export function afterDelete({ versioning, trash_seconds: seconds }) {
  if (versioning !== "off")
    return "This bucket keeps versions, so the old ones stay, and still count towards its size and quota.";
  return seconds ? `The trash keeps it for ${duration(seconds)}.` : "The trash is off, so this cannot be undone.";
}

async function undo(bucket, removed) {
  const total = { files: 0, deleted: 0, in_the_way: [] };
  for (const [path, { began }] of removed) {
    const { files, in_the_way: names } = await call("POST", bucketPath(bucket, "undelete"), { query: { path, began } });
    total.files += files;
    total.in_the_way.push(...names);
  }
  done(restored(total));
}

// `leave` shows the page that comes next.
export async function remove(bucket, rules, keys, leave = redraw) {
  const what = keys.length > 1 ? counted(keys.length, "item") : keys[0];
  const all = keys.some(isFolder) ? `, with all that is in ${keys.length > 1 ? "the folders" : "it"}` : "";
  if (!confirm(`Delete ${what}${all}? ${afterDelete(rules)}`)) return;
  const [removed, failures] = [[], []];
  for (const key of keys) {
    const [route, query] = isFolder(key) ? ["folder", { prefix: key }] : ["file", { key }];
    try {
      const outcome = await call("DELETE", bucketPath(bucket, route), { query });
      if (outcome.keys) removed.push([key, outcome]);
      failures.push(...outcome.refusals);
    } catch (error) {
      failures.push(`${key}: ${error.message}`);
    }
  }
  leave();
  const canUndo = rules.trash_seconds > 0 || rules.versioning !== "off";
  const deleted = failures.length ? "Deleted only some." : `Deleted ${what}.`;
  if (removed.length) announce(deleted, " ", canUndo && action("Undo", () => undo(bucket, removed)));
  if (failures.length) notify(`Not deleted:\n${failures.slice(0, 3).join("\n")}`);
}
