import { action, address, element, link, meter, soft, table } from "./dom.js";
import { bytes, date, number } from "./format.js";
import { bucketPath, call } from "./session.js";

function quota({ used_bytes: used, quota_bytes: limit }) {
  if (limit === null) return soft("none");
  const share = limit ? (used ?? 0) / limit : 1;
  const words = used === null ? bytes(limit) : `${Math.floor(100 * share)}% of ${bytes(limit)}`;
  return [words, meter(share, share >= 1 ? "error" : share >= 0.9 ? "warning" : "")];
}

function pager(name, query, next) {
  const { after, ...first } = query;
  return element(
    ".row.actions",
    {},
    Boolean(after) && link(name, first, "First page"),
    next !== null && link(name, { ...first, after: next }, "Next page"),
  );
}

export async function buckets(page, query) {
  const name = element("input", { required: "", placeholder: "new-bucket", "aria-label": "Name of a new bucket" });
  async function submit() {
    const made = await call("POST", "/api/buckets", { json: { name: name.value.trim() } });
    location.hash = address("files", { bucket: made.name });
  }
  const form = element("form.row", { submit }, name, element("button", {}, "Make bucket"));
  page.append(element(".row.spread", {}, element("h1", {}, "Buckets"), form));
  const listed = await call("GET", "/api/buckets", { query });
  const rows = listed.buckets.map((bucket) => [
    link("files", { bucket: bucket.name }, bucket.name),
    bucket.owner,
    bucket.files === null ? soft("no answer") : number(bucket.files),
    bucket.used_bytes === null ? "" : bytes(bucket.used_bytes),
    quota(bucket),
    bucket.versioning,
    soft(date(bucket.created)),
  ]);
  const titles = ["Name", "Owner", "Files", "Size", "Quota", "Versioning", "Made"];
  page.append(table(titles, rows, "There are no buckets yet."), pager("buckets", query, listed.next_after));
}

function breadcrumbs(bucket, prefix) {
  const folders = prefix.split("/").slice(0, -1);
  const links = folders.map((name, depth) => [
    " / ",
    link("files", { bucket, prefix: `${folders.slice(0, depth + 1).join("/")}/` }, name),
  ]);
  return element("h1", {}, link("files", { bucket }, bucket), links);
}

export async function files(page, query) {
  const { bucket = "", prefix = "", after = "" } = query;
  const [listing, uploads] = [element(".stack"), element(".card.stack", { hidden: "", id: "uploads" })];
  const picker = element("input", { type: "file", multiple: "", hidden: "", change: uploadPicked });

  async function upload(file) {
    const [key, state] = [prefix + file.name, soft()];
    uploads.hidden = false;
    uploads.append(element(".row.spread", {}, element("span.name", {}, file.name), state));
    const progress = (share) => (state.textContent = `${Math.floor(100 * share)}% of ${bytes(file.size)}`);
    const send = (overwrite) => call("PUT", bucketPath(bucket, "file"), { query: { key, overwrite }, file, progress });
    try {
      // Asked first, so that a large file is not sent only to be refused.
      const listed = await call("GET", bucketPath(bucket, "files"), { query: { prefix: key, limit: 1 } });
      const exists = listed.files[0]?.key === key;
      const wanted = !exists || confirm(`${key} exists. Replace it?`);
      if (wanted) await send(exists);
      state.textContent = wanted ? "Stored" : "Skipped";
    } catch (error) {
      state.replaceWith(element("b", {}, `Failed: ${error.message}`));
    }
  }

  async function uploadPicked() {
    const picked = [...picker.files];
    picker.value = "";
    for (const file of picked) await upload(file);
    await list();
  }

  async function download(key) {
    const { url } = await call("POST", bucketPath(bucket, "link"), { query: { key } });
    element("a", { href: url, download: "" }).click();
  }

  async function remove(key) {
    if (!confirm(`Delete ${key}?`)) return;
    await call("DELETE", bucketPath(bucket, "file"), { query: { key } });
    await list();
  }

  function fileRow({ key, size, modified }) {
    const actions = [
      action("Download", () => download(key)),
      link("locate", { path: `${bucket}/${key}` }, "Where?"),
      action("Delete", () => remove(key), ".danger"),
    ];
    return [
      element("span.name", {}, key.slice(prefix.length) || soft("(this folder's own key)")),
      bytes(size),
      soft(date(modified)),
      element(".row.actions", {}, actions),
    ];
  }

  async function list() {
    const listed = await call("GET", bucketPath(bucket, "files"), { query: { prefix, after } });
    const rows = [
      ...listed.folders.map((folder) => [
        link("files", { bucket, prefix: folder }, folder.slice(prefix.length)),
        soft("folder"),
        "",
        "",
      ]),
      ...listed.files.filter((file) => file.key !== prefix || file.size).map(fileRow),
    ];
    listing.replaceChildren(
      table(["Name", "Size", "Changed", ""], rows, "There are no files here."),
      pager("files", query, listed.next_after),
    );
  }

  const button = element("button", { click: () => picker.click() }, "Upload files");
  page.append(element(".row.spread", {}, breadcrumbs(bucket, prefix), button, picker), uploads, listing);
  await list();
}
