import { action, card, code, done, element, link, pill, soft, table } from "../dom.js";
import { number, seconds } from "../format.js";
import { field, form, needed, tick } from "../forms.js";
import { keepFresh } from "../fresh.js";
import { call } from "../session.js";

const TONES = { stuck: "error", "up to date": "ok" };
const pathOf = (bucket) => `/api/mirrors/${encodeURIComponent(bucket)}`;

async function remove(bucket) {
  if (!confirm(`Stop mirroring ${bucket}? The target keeps what it has.`)) return;
  await call("DELETE", pathOf(bucket));
  done(`${bucket} is no longer mirrored.`);
}

async function add({ bucket, region, ...json }) {
  await call("PUT", pathOf(bucket), { json: { ...json, ...(region && { region }) } });
  done(`${bucket} is mirrored from now on.`);
}

const mirrorRow = ({ bucket, target, state, lag_seconds: lag, stuck }) => [
  link("files", { bucket }, bucket),
  element("span.name", {}, target),
  [pill(TONES[state] ?? "note", state), Boolean(stuck) && element("p.soft", {}, stuck)],
  state === "first copy" ? soft("not yet known") : seconds(lag),
  action("Remove", () => remove(bucket), ".danger"),
];

const webhookRow = ({ name, url, buckets, lag_seconds: lag, dropped, stuck }) => [
  element("b.name", {}, name),
  element("span.name", {}, url),
  buckets.join(", ") || soft("none"),
  [seconds(lag), Boolean(stuck) && element("p", {}, pill("error", "stuck"), " ", soft(stuck))],
  number(dropped),
];

export async function mirrors(page) {
  const [listing, hooks] = [element(), element()];
  const fields = [
    needed("Bucket", "bucket"),
    needed("Target", "address", { placeholder: "https://host:9000/bucket" }),
    needed("Access key", "access_key", { autocomplete: "off" }),
    needed("Secret key", "secret_key", { type: "password", autocomplete: "new-password" }),
    field("Region", { name: "region", placeholder: "us-east-1" }),
    tick("Keep deleted files", "keep_deleted"),
  ];
  const hint = soft("For a target with a certificate of its own, use ", code("crushstore mirror add --ca"), ".");
  page.append(
    element("h1", {}, "Mirrors"),
    listing,
    card("A new mirror", form("Add mirror", fields, add), hint),
    card("Webhooks", hooks),
  );
  const noHooks = ["There are none. To add one: ", code("crushstore notify add NAME URL")];
  await Promise.all([
    keepFresh(listing, "/api/mirrors", (rows) =>
      table(["Bucket", "Target", "State", "Lag", ""], rows.map(mirrorRow), "No bucket has a copy elsewhere."),
    ),
    keepFresh(hooks, "/api/webhooks", (rows) =>
      table(["Name", "Address", "Buckets", "Lag", "Dropped"], rows.map(webhookRow), noHooks),
    ),
  ]);
}
