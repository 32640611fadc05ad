import { element, update } from "./dom.js";
import { clock } from "./format.js";
import { call } from "./session.js";

const [REFRESH_MILLISECONDS, TIMEOUT_MILLISECONDS] = [2000, 6000];

// Draws the answer into `place` for as long as that is shown. What cannot be confirmed goes.
export async function keepFresh(place, path, draw, quiet = false) {
  if (!place.isConnected) return;
  try {
    if (!document.hidden || !quiet)
      update(place, draw(await call("GET", path, { quiet, timeout: TIMEOUT_MILLISECONDS })));
  } catch (error) {
    update(place, element(".card.empty", {}, `There was no answer at ${clock(Date.now())}. ${error.message}`));
  }
  setTimeout(keepFresh, REFRESH_MILLISECONDS, place, path, draw, true);
}
