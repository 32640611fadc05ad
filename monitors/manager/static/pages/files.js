import { action, attempt, element, go, link, pager, redraw, soft, table } from "../dom.js";
import { dropped } from "../dropping.js";
import { bytes, counted } from "../format.js";
import { field, form } from "../forms.js";
import { bucketPath, call } from "../session.js";
import { upload } from "../uploads.js";
import { enterBucket, when } from "./bucket.js";
import { download, remove, rename } from "./changes.js";

const PAGE_ROWS = 200;

// One request searches only so many names.
async function list(page, { bucket, prefix, after, find }) {
  const listed = { folders: [], files: [], next_after: after };
  do {
    const query = {
      prefix,
      find,
      after: listed.next_after,
      limit: PAGE_ROWS - listed.folders.length - listed.files.length,
    };
    const more = await call("GET", bucketPath(bucket, "files"), { query });
    Object.assign(listed, more, {
      folders: [...listed.folders, ...more.folders],
      files: [...listed.files, ...more.files],
    });
  } while (
    find &&
    page.isConnected &&
    listed.next_after !== null &&
    listed.folders.length + listed.files.length < PAGE_ROWS
  );
  return listed;
}

function adders(bucket, prefix) {
  function picker(title, attributes) {
    function change({ target }) {
      upload(
        bucket,
        prefix,
        [...target.files].map((file) => [file.webkitRelativePath || file.name, file]),
      );
      target.value = "";
    }
    const input = element("input", { type: "file", hidden: "", change, ...attributes });
    return [element("button", { click: () => input.click() }, title), input];
  }
  async function makeFolder() {
    const name = prompt("The new folder's name:")?.replace(/\/$/, "");
    if (!name) return;
    await call("PUT", bucketPath(bucket, "folder"), { query: { prefix: `${prefix}${name}/` } });
    redraw();
  }
  const pickers = [picker("Upload files", { multiple: "" }), picker("Upload folder", { webkitdirectory: "" })];
  return element(".row", {}, action("New folder", makeFolder), pickers);
}

function selection(bucket, rules, listing) {
  const boxes = () => [...listing.querySelectorAll("input[type=checkbox]")];
  const keys = () => boxes().flatMap((box) => (box.checked ? [box.value] : []));
  const all = element("input", {
    type: "checkbox",
    change: () => refresh(boxes().map((box) => (box.checked = all.checked))),
  });
  const counter = soft();
  const renamer = action("Rename", async () => (await rename(bucket, keys()[0])) && redraw());
  const remover = action("Delete selected", () => remove(bucket, rules, keys()), ".danger");
  function refresh() {
    const { length } = keys();
    counter.textContent = length ? `${counted(length, "item")} selected` : "";
    [renamer.hidden, remover.hidden] = [length !== 1, !length];
  }
  listing.addEventListener("change", refresh);
  refresh();
  return [
    element(".row.selection", {}, element("label.tick", {}, all, "All on this page"), counter, renamer, remover),
    refresh,
  ];
}

function rows({ bucket, prefix }, rules, { folders, files }) {
  function named(key, target) {
    const box = rules.may.delete && element("input", { type: "checkbox", value: key, "aria-label": `Select ${key}` });
    return element(".row.named", {}, box || null, target);
  }
  // A keyboard reaches these through the selection and the file's own page, and so passes each row in two steps.
  const shortcut = (...given) => Object.assign(action(...given), { tabIndex: -1 });
  const remover = (key) =>
    Boolean(rules.may.delete) && shortcut("Delete", () => remove(bucket, rules, [key]), ".danger");
  const folderRow = (key) => [
    named(key, link("files", { bucket, prefix: key }, key.slice(prefix.length))),
    ...["", "", element(".row.actions", {}, remover(key))],
  ];
  const fileRow = ({ key, size, modified }) => [
    key === prefix
      ? link("file", { bucket, key }, "(this folder's own key)")
      : named(key, link("file", { bucket, key }, key.slice(prefix.length))),
    bytes(size),
    when(modified),
    element(
      ".row.actions",
      {},
      shortcut("Download", () => download(bucket, key)),
      key !== prefix && remover(key),
    ),
  ];
  return [...folders.map(folderRow), ...files.filter((file) => file.key !== prefix || file.size).map(fileRow)];
}

function whenEmpty({ bucket, prefix, find }, rules) {
  if (find) return "No name here has that in it.";
  const versions = [" Old versions may still take space. ", link("history", { bucket, prefix }, "See them.")];
  return [
    "There are no files here.",
    rules.versioning !== "off" && versions,
    Boolean(rules.may.write) && " Drop some on this page.",
  ];
}

export async function files(page, given) {
  const query = { bucket: "", prefix: "", after: "", find: "", ...given };
  const { bucket, prefix } = query;
  const rules = await enterBucket(page, "files", bucket, prefix);
  const [listing, top, bottom] = [element(), element(), element()];
  const finder = form(
    "Find",
    [field("Part of a name", { name: "find", type: "search", value: query.find })],
    ({ find }) => go("files", { bucket, prefix, find }),
  );
  const [selector, reselect] = selection(bucket, rules, listing);
  page.append(element(".row.spread.bottom", {}, finder, Boolean(rules.may.write) && adders(bucket, prefix)));
  page.append(element(".row.spread.sticky", {}, rules.may.delete ? selector : element(), top), listing, bottom);

  async function draw() {
    const listed = await list(page, query);
    listing.replaceChildren(
      table(["Name", "Size", "Changed", ""], rows(query, rules, listed), whenEmpty(query, rules)),
    );
    for (const place of [top, bottom]) place.replaceChildren(pager("files", given, listed.next_after));
    reselect();
  }
  function whileShown(type, work) {
    const listener = (event) => (page.isConnected ? attempt(work)(event) : removeEventListener(type, listener));
    addEventListener(type, listener);
  }
  whileShown("uploaded", draw);
  if (rules.may.write) whileShown("drop", async (event) => upload(bucket, prefix, await dropped(event)));
  await draw();
}
