import { action, announce, card, done, element, go, soft } from "../dom.js";
import { bytes, counted } from "../format.js";
import { count, form } from "../forms.js";
import { bucketPath, call, isAdmin } from "../session.js";
import { enterBucket } from "./bucket.js";
import { restoreBucket } from "./buckets.js";

const [DAY, GIB] = [86400, 2 ** 30];

async function save(bucket, route, json) {
  await call("PUT", bucketPath(bucket, route), { json });
  done("Saved.");
}

function keeper(bucket, what, old) {
  function keep({ days }) {
    const seconds = Math.round(days * DAY);
    const mayErase = seconds >= old || confirm(`What has been in the ${what} for longer is erased for good. Go on?`);
    return mayErase && save(bucket, `${what}/keep`, { seconds });
  }
  return form("Save", [count("Days, or 0 for off", "days", old / DAY)], keep);
}

function versioning(bucket, state) {
  const [verb, wanted] = state === "enabled" ? ["Suspend", "suspended"] : ["Keep versions", "enabled"];
  const change = () =>
    (state !== "off" || confirm("Versioning can be suspended, but never turned off again. Go on?")) &&
    save(bucket, "versioning", { versioning: wanted });
  return element("p", {}, `It is ${state}. `, action(verb, change));
}

async function remove(bucket, { trash_seconds: seconds }, { files }) {
  const then = seconds
    ? "It can be restored for as long as its trash is kept."
    : "The trash is off, so this cannot be undone.";
  const typed = prompt(`Delete ${bucket} and its ${counted(files ?? 0, "file")}? ${then}\n\nType its name:`);
  if (typed === null) return;
  if (typed.trim() !== bucket) throw new Error("That is not its name, so nothing was deleted.");
  await call("DELETE", bucketPath(bucket), { query: { with_files: true } });
  go("buckets", {});
  announce(`Deleted ${bucket}. `, seconds > 0 && action("Undo", () => restoreBucket(bucket)));
}

export async function settings(page, { bucket = "" }) {
  const rules = await enterBucket(page, "settings", bucket);
  const usage = await call("GET", bucketPath(bucket, "usage"));
  const size = (value) => (value === null ? "an unknown amount" : bytes(value));
  const limit = rules.quota_bytes;
  const setQuota = ({ gib }) => save(bucket, "quota", { quota_bytes: gib === null ? null : Math.round(gib * GIB) });
  const quota = isAdmin()
    ? form("Save", [count("GiB, or empty for none", "gib", limit === null ? "" : limit / GIB)], setQuota)
    : null;
  const holds = `Files${rules.versioning === "off" ? "" : " and old versions"} take ${size(usage.used_bytes)}`;
  page.append(
    element(
      ".columns.thirds",
      {},
      card("Quota", soft(`${holds}${limit === null ? "" : ` of ${bytes(limit)}`}.`), quota),
      card(
        "Trash",
        soft(`It has ${size(usage.trash_bytes)}, which counts towards no quota.`),
        keeper(bucket, "trash", rules.trash_seconds),
      ),
      card("Log", soft("It says who changed what, and when."), keeper(bucket, "log", rules.log_seconds)),
      card("Versioning", versioning(bucket, rules.versioning)),
      card("Encryption", rules.encryption === null ? "New files are stored as they come." : "New files are encrypted."),
      card(
        "Deleting",
        element(
          "p",
          {},
          action("Delete this bucket", () => remove(bucket, rules, usage), ".danger"),
        ),
      ),
    ),
  );
}
