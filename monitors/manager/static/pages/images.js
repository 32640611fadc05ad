import { action, code, element, soft, table } from "../dom.js";
import { bytes, clock } from "../format.js";
import { keepFresh } from "../fresh.js";
import { call } from "../session.js";
import { when } from "./bucket.js";

export async function images(page) {
  const [listing, measured] = [element(), new Map()];
  async function measure(name, button) {
    measured.set(name, (button.textContent = "Measuring…"));
    try {
      const { used_bytes: used } = await call("GET", "/api/images/usage", { query: { name } });
      measured.set(name, `${bytes(used)} at ${clock(Date.now())}`);
    } catch (error) {
      measured.delete(name);
      throw error;
    } finally {
      button.textContent = measured.get(name) ?? "Measure";
    }
  }
  function row({ name, size, created, parent, complete, holders }) {
    const isSnapshot = name.includes("@");
    return [
      element(isSnapshot ? ".name.branch" : "b.name", {}, name),
      !complete ? "unfinished import" : isSnapshot ? "snapshot" : parent ? `clone of ${parent}` : "image",
      bytes(size),
      !isSnapshot && action(measured.get(name) ?? "Measure", (event) => measure(name, event.target)),
      holders.join(", ") || soft("nobody"),
      when(created),
    ];
  }
  const none = ["There are no images yet. To make one: ", code("crushstore image create NAME 10G")];
  page.append(element("h1", {}, "Block images"), listing);
  await keepFresh(listing, "/api/images", (rows) =>
    table(["Name", "Kind", "Size", "Stored", "Open by", "Made"], rows.map(row), none),
  );
}
