// One queue and one list of uploads, for every page. Nothing leaves the list until it is stored or dismissed.
import { action, element, meter, soft } from "./dom.js";
import { bytes, counted, number } from "./format.js";
import { bucketPath, call, session } from "./session.js";

const AT_ONCE = 4;
const SHOWN_ROWS = 200;
const ASKED_FIRST_BYTES = 1 << 20; // So that a large file is not sent only to be refused.
const KEPT = "uploads";

const panel = document.getElementById("uploads");
let { owner, items } = JSON.parse(sessionStorage.getItem(KEPT)) ?? { owner: null, items: [] };
let [queue, lanes, drawing, stopping] = [[], 0, null, new AbortController()];

const having = (...states) => items.filter((item) => states.includes(item.state));
const unfinished = () => having("waiting", "sending");

async function exists({ bucket, key }) {
  const missing = (error) => (error.status === 404 || error.status === 403 ? false : Promise.reject(error));
  return await call("GET", bucketPath(bucket, "stat"), { query: { key }, quiet: true }).then(() => true, missing);
}

function mayReplace({ key, batch }) {
  const rest = batch.size > 1 ? ", and any other of these files that exists" : "";
  return (batch.replaces ??= confirm(`${key} exists. Replace it${rest}?`));
}

// Returns whether it was stored.
async function store(item) {
  const { bucket, key, file } = item;
  const options = {
    file,
    quiet: true,
    signal: stopping.signal,
    progress: (share) => setState(item, "sending", { share }),
  };
  if (!file)
    return await call("PUT", bucketPath(bucket, "folder"), { query: { prefix: key, exist_ok: true } }).then(() => true);
  const send = (overwrite) => call("PUT", bucketPath(bucket, "file"), { query: { key, overwrite }, ...options });
  const isTaken =
    (file.size > ASKED_FIRST_BYTES && (await exists(item))) ||
    (await send(false).then(
      () => false,
      (error) => error.status === 412 || Promise.reject(error),
    ));
  return !isTaken || (mayReplace(item) && Boolean(await send(true)));
}

function setState(item, state, more = {}) {
  Object.assign(item, { state }, more);
  drawing ??= setTimeout(showUploads, 150);
}

function giveUp(why) {
  for (const item of queue.splice(0)) setState(item, "failed", { why });
}

async function lane() {
  lanes += 1;
  for (let item; (item = queue.pop());) {
    const { signal } = stopping;
    setState(item, "sending", { share: 0 });
    try {
      setState(item, (await store(item)) ? "stored" : "skipped");
    } catch (error) {
      const why = signal.aborted ? "It was stopped." : error.status === 401 ? "The session ended." : error.message;
      setState(item, "failed", { why });
      if (error.status === 401) giveUp(why);
    }
  }
  lanes -= 1;
  if (!lanes) dispatchEvent(new Event("uploaded"));
}

function start(some) {
  queue = [...some.toReversed(), ...queue];
  for (const item of some) setState(item, "waiting");
  while (lanes < AT_ONCE && queue.length) lane();
}

// Each of `entries` is a path and its File, or the path of an empty folder and null.
export function upload(bucket, prefix, entries) {
  const batch = { size: entries.length };
  const added = entries.map(([path, file]) => ({ bucket, key: prefix + path, file, batch }));
  items = [...(unfinished().length ? items : having("failed")), ...added];
  owner = session().user;
  start(added);
}

function stop() {
  giveUp("It was stopped.");
  stopping.abort();
  stopping = new AbortController();
}

// Returns false if the person would rather let them finish.
export function forgetUploads() {
  const left = unfinished().length;
  if (left && !confirm(`${counted(left, "file")} will not be stored. Go on?`)) return false;
  stop();
  items = [];
  showUploads();
  return true;
}

function row({ bucket, key, file, state, share, why }) {
  const outcome = state === "sending" ? soft(`${Math.floor(100 * share)}% of ${bytes(file?.size ?? 0)}`) : null;
  const words = state === "skipped" ? soft("Skipped, since it exists") : element("b", {}, `Not stored. ${why}`);
  return element(".row.spread", {}, element("span.name", {}, `${bucket}/${key}`), outcome ?? words);
}

const [summary, buttons, rows] = [
  element(".stack", { role: "status" }),
  element(".row.actions"),
  element(".stack.rows"),
];
const again = action("Try again", () => start(having("failed").filter((item) => item.batch)));
const [halt, dismiss] = [action("Stop", stop, ".danger"), action("Dismiss", forgetUploads)];
buttons.append(again, halt, dismiss);
panel.append(element(".card.stack", {}, element(".row.spread", {}, summary, buttons), rows));

export function showUploads() {
  drawing = null;
  // Whoever signs in next may not see these names.
  if (session() && session().user !== owner) items = [];
  const [stored, failed, left] = [having("stored").length, having("failed"), unfinished().length];
  const parts = [
    `Stored ${number(stored)} of ${counted(items.length, "file")}`,
    failed.length && `${number(failed.length)} not stored`,
  ];
  summary.replaceChildren(
    element("h2", {}, parts.filter(Boolean).join(", ")),
    ...(left ? [meter(1 - left / items.length)] : []),
  );
  const listed = [...having("sending"), ...failed, ...having("skipped")];
  const more = listed.length > SHOWN_ROWS ? [soft(`and ${number(listed.length - SHOWN_ROWS)} more`)] : [];
  rows.replaceChildren(...listed.slice(0, SHOWN_ROWS).map(row), ...more);
  again.hidden = !session() || !failed.some((item) => item.batch);
  [halt.hidden, dismiss.hidden, panel.hidden] = [!left, left > 0, !items.length];
}

addEventListener("beforeunload", (event) => unfinished().length && event.preventDefault());
addEventListener("pagehide", () => {
  const left = { state: "failed", why: "The page was left first. Choose it again." };
  const kept = having("waiting", "sending", "failed").map(({ bucket, key, state, why }) => ({
    ...{ bucket, key, state, why },
    ...(state === "failed" ? {} : left),
  }));
  // Past the rows that are shown, only their number matters.
  const brief = kept.map((item, place) => (place < SHOWN_ROWS ? item : { state: "failed" }));
  sessionStorage.setItem(KEPT, JSON.stringify({ owner, items: brief }));
});
