import { action, card, element, go, link, soft } from "../dom.js";
import { bytes, date } from "../format.js";
import { choice, form } from "../forms.js";
import { bucketPath, call, isAdmin } from "../session.js";
import { enterBucket, folderOf, when } from "./bucket.js";
import { download, remove, rename } from "./changes.js";
import { drawPast } from "./history.js";

const LIFETIMES = [
  [3600, "1 hour"],
  [86400, "1 day"],
  [7 * 86400, "7 days"],
];

function sharer(bucket, key) {
  const made = element(".stack");
  async function make({ seconds }) {
    const { url, expires } = await call("POST", bucketPath(bucket, "presign"), {
      query: { key, expires_seconds: seconds },
    });
    const text = element("input", { readonly: "", value: url, "aria-label": "The link" });
    made.replaceChildren(text, soft(`Anyone who has this link can download the file until ${date(expires)}.`));
    text.select();
  }
  return card(
    "A link to share",
    form("Make link", [choice("It lasts for", "seconds", LIFETIMES, "86400")], make),
    made,
  );
}

export async function file(page, { bucket = "", key = "" }) {
  const prefix = key.endsWith("/") ? key : folderOf(key);
  const rules = await enterBucket(page, "files", bucket, prefix);
  const gone = (error) => (error.code === "NoSuchKey" ? null : Promise.reject(error));
  const found = await call("GET", bucketPath(bucket, "stat"), { query: { key } }).catch(gone);
  async function renamed() {
    const target = await rename(bucket, key);
    if (target) go("file", { bucket, key: target });
  }
  const changes = [
    action("Rename", renamed),
    action("Delete", () => remove(bucket, rules, [key], () => go("files", { bucket, prefix })), ".danger"),
  ];
  const facts = found && [
    element("p", {}, bytes(found.size), soft(", changed "), when(found.modified)),
    element(
      ".row.actions.start",
      {},
      element("button", { click: () => download(bucket, key) }, "Download"),
      isAdmin() && link("locate", { path: `${bucket}/${key}` }, "Where?"),
      Boolean(rules.may.delete) && key !== prefix && changes,
    ),
  ];
  page.append(card(element("span.name", {}, key.slice(prefix.length)), facts ?? "There is no such file now."));
  if (found) page.append(sharer(bucket, key));
  if (!bucket.includes("@")) await drawPast(page, bucket, rules, key, {});
}
