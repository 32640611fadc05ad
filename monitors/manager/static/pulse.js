// Asks for the cluster's state on every page and in a background tab too, so that the title is never old news.
import { clock } from "./format.js";
import { call, isAdmin } from "./session.js";

const [LOOKING_MILLISECONDS, ELSEWHERE_MILLISECONDS] = [1000, 10000];
const TIMEOUT_MILLISECONDS = 6000;

let [listener, timer, round, answeredAt] = [null, null, 0, null];

// The tone, the title and a sentence.
export function headline({ health, pgs, problems, settings }) {
  const copying = problems.some((problem) => problem.progress !== null);
  const served = pgs.peering ? "Some requests wait for a moment." : "Every file can be read and written.";
  if (pgs.down + pgs.waiting) return [health, "Some data cannot be reached", "Requests for it wait, and then fail."];
  if (health === "error") return [health, "The cluster needs you now", `${problems[0].summary}.`];
  if (pgs.degraded && copying) return [health, "Healing", `Missing copies are being rebuilt. ${served}`];
  if (pgs.degraded) return [health, "Some copies are missing", served];
  if (pgs.moving) return [health, "Rebalancing", `Copies are moving to where they belong. ${served}`];
  const worst = problems.find((problem) => problem.severity === "warning");
  if (worst) return ["warning", "Something needs a look", `${worst.summary}.`];
  if (settings.copies === 1) return ["warning", "Only one copy", "If any OSD is lost, so is a part of the files."];
  return [health, "Healthy", `Every copy is where it belongs. ${served}`];
}

async function beat(mine) {
  let news;
  try {
    news = { status: await call("GET", "/api/status", { quiet: true, timeout: TIMEOUT_MILLISECONDS }) };
    answeredAt = Date.now();
  } catch (error) {
    news = { error };
  }
  if (mine !== round) return;
  const title = news.status ? headline(news.status)[1] : "No answer";
  // A browser may put a hidden tab to sleep, so its title says when it was true.
  document.title = `${title}${document.hidden ? ` at ${clock(Date.now())}` : ""} · crushstore`;
  const isWatched = listener?.page.isConnected && !document.hidden;
  if (isWatched) await listener.take({ ...news, answeredAt });
  if (mine === round) timer = setTimeout(beat, isWatched ? LOOKING_MILLISECONDS : ELSEWHERE_MILLISECONDS, mine);
}

// Start again. While `page` is shown, `take` gets each status or error, and nothing when the last may be out of date.
export function watch(page, take) {
  if (page) listener = { page, take };
  clearTimeout(timer);
  round += 1;
  if (isAdmin()) timer = setTimeout(beat, 0, round);
  else document.title = "crushstore";
}

document.addEventListener("visibilitychange", () => {
  if (listener?.page.isConnected) listener.take({});
  watch();
});
