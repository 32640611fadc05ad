import { code, element, go, pill, soft, table } from "../dom.js";
import { clock } from "../format.js";
import { form, needed } from "../forms.js";
import { bucketPath, call } from "../session.js";

const INTRODUCTION =
  "No server is asked where data is. A name hashes to a placement group (PG), and CRUSH turns that into OSDs. The first is the primary.";

function places({ copies, missing, scheme, fragments }, exists) {
  const on = ({ osd, host }) => `osd.${osd}${host && ` on ${host}`}`;
  const held = (each) => pill(!each.up ? "error" : exists ? "ok" : "note", `${on(each)}${each.up ? "" : ", down"}`);
  const owed = (each) => pill(each.up ? "warning" : "error", `${on(each)}, ${each.up ? "being filled" : "down"}`);
  const coded = Boolean(scheme) && element(".row", {}, soft(`Coded ${scheme}:`), fragments.map(held));
  return [element(".row", {}, copies.map(held), missing.map(owed)), coded];
}

export async function locate(page, { path = "" }) {
  const asked = needed("Bucket and key", "path", { value: path, placeholder: "bucket/folder/file", class: "wide" });
  page.append(
    element("h1", {}, "Where is a key?"),
    form("Locate", [asked], (values) => go("locate", values)),
  );
  if (!path) return page.append(element("p.soft", {}, INTRODUCTION));
  const [, bucket, key] = path.match(/^(?:s3:\/\/|crush:\/\/)?([^/]+)\/(.+)$/s) ?? [];
  if (!key) throw new Error("Give a bucket and a key, as in photos/cat.jpg");
  const steps = await call("GET", bucketPath(bucket, "locate"), { query: { key } });
  const { exists } = steps[0];
  if (exists === false) return page.append(element(".card.empty.name", {}, `There is no such file: ${bucket}/${key}`));
  const rows = steps.map((step) => [
    [element("b", {}, step.role), " ", soft(step.why)],
    places(step, exists),
    step.pg,
    code(step.hash.toString(16).padStart(8, "0")),
    code(step.object),
  ]);
  const verdict = exists
    ? soft(`As of ${clock(Date.now())}.`)
    : element("b", {}, "These OSDs do not answer, so it is not known whether the file exists.");
  page.append(
    element("p", {}, verdict),
    table(["Step", "Copies", "PG", "Hash", "Object"], rows),
    element("p.soft", {}, INTRODUCTION),
  );
}
