// What the pages of one bucket share: its heading, its tabs and its rules.
import { element, link, pill } from "../dom.js";
import { counted, date } from "../format.js";
import { bucketPath, call } from "../session.js";

const TABS = { files: "Files", trash: "Trash", snapshots: "Snapshots", history: "History" };
const OWNERS_TABS = { sharing: "Sharing", settings: "Settings" };

export const folderOf = (key) => key.slice(0, key.lastIndexOf("/", key.length - 2) + 1);

function breadcrumbs(bucket, prefix) {
  const folders = prefix.split("/").slice(0, -1);
  const links = folders.map((name, depth) => [
    " / ",
    link("files", { bucket, prefix: `${folders.slice(0, depth + 1).join("/")}/` }, name),
  ]);
  return element("h1", {}, link("files", { bucket }, bucket), links);
}

// Draws the top of a page, and returns the bucket's rules. In a snapshot, nobody may change anything.
export async function enterBucket(page, tab, bucket, prefix = "") {
  const [live, snapshot] = bucket.split("@");
  const tabs = element(".tabs", { role: "navigation", "aria-label": "This bucket" });
  page.append(
    element(".row", {}, breadcrumbs(bucket, prefix), Boolean(snapshot) && pill("note", "read-only snapshot")),
    tabs,
  );
  const rules = await call("GET", bucketPath(live), { query: { prefix } });
  for (const [name, title] of Object.entries({ ...TABS, ...(rules.may.manage && OWNERS_TABS) })) {
    tabs.append(link(name, { bucket: live, ...(prefix && { prefix }) }, title));
    tabs.lastChild.ariaCurrent = name === tab ? "page" : null;
  }
  return { ...rules, may: snapshot ? {} : rules.may };
}

export const when = (unix) => element("time.soft", { title: new Date(unix * 1000).toISOString() }, date(unix));
export const who = ({ user, via }) =>
  user === null ? "a lifecycle rule" : `${user || "anonymous"}${via && `, by ${via}`}`;

export function restored({ files, deleted, in_the_way: inTheWay }) {
  const left = inTheWay.length
    ? ` ${counted(inTheWay.length, "name")} stayed as it is now, such as ${inTheWay[0]}.`
    : "";
  return `Restored ${counted(files, "item")}${deleted ? `, and deleted ${deleted}` : ""}.${left}`;
}
