import { announce, attempt, element, notify } from "./dom.js";
import { api } from "./pages/api.js";
import { buckets } from "./pages/buckets.js";
import { file } from "./pages/file.js";
import { files } from "./pages/files.js";
import { history as historyPage } from "./pages/history.js";
import { images } from "./pages/images.js";
import { locate } from "./pages/locate.js";
import { mirrors } from "./pages/mirrors.js";
import { overview } from "./pages/overview.js";
import { people } from "./pages/people.js";
import { settings } from "./pages/settings.js";
import { sharing } from "./pages/sharing.js";
import { signInPage } from "./pages/sign_in.js";
import { snapshots } from "./pages/snapshots.js";
import { trash } from "./pages/trash.js";
import { watch } from "./pulse.js";
import { isAdmin, session, signIn, signOut } from "./session.js";
import { forgetUploads, showUploads } from "./uploads.js";

const IN_BUCKETS = { buckets, files, file, trash, snapshots, history: historyPage, sharing, settings };
const FOR_ALL = new Map(Object.entries({ ...IN_BUCKETS, api }));
const FOR_ADMIN = new Map([...FOR_ALL, ...Object.entries({ overview, people, mirrors, images, locate })]);
const SIGN_IN = "#sign-in=";
const [nav, main] = [document.querySelector("nav"), document.querySelector("main")];

async function followLink() {
  const code = location.hash.slice(SIGN_IN.length);
  history.replaceState(null, "", "#overview");
  await signIn(`Bearer ${code}`).catch((error) => {
    if (!session()) notify(error.status === 401 ? "That link has expired, or is not whole." : error.message);
  });
}

function drawNav(name) {
  nav.hidden = !session();
  document.getElementById("who").textContent = session()?.user ?? "";
  for (const tab of nav.querySelectorAll("a")) {
    tab.hidden = tab.classList.contains("admin") && !isAdmin();
    tab.ariaCurrent = tab.hash === `#${Object.hasOwn(IN_BUCKETS, name) ? "buckets" : name}` ? "page" : null;
  }
}

async function show(event) {
  if (location.hash.startsWith(SIGN_IN)) await followLink();
  const [asked, query] = location.hash.slice(1).split("?");
  const pages = isAdmin() ? FOR_ADMIN : FOR_ALL;
  const name = pages.has(asked) ? asked : isAdmin() ? "overview" : "buckets";
  const place = event?.type === "redraw" ? scrollY : (history.state?.scrollY ?? 0);
  if (event?.type !== "redraw") announce();
  // Each visit gets a node of its own, so a late answer for the page before draws nowhere.
  const page = element(".stack");
  main.replaceChildren(page);
  if (event) main.focus({ preventScroll: true });
  drawNav(name);
  showUploads();
  watch();
  await (session() ? pages.get(name) : signInPage)(page, Object.fromEntries(new URLSearchParams(query)));
  if (page.isConnected) scrollTo(0, place);
}

// The browser would go back to its old place before the page is there again.
history.scrollRestoration = "manual";
const keepPlace = () => history.replaceState({ scrollY }, "");
main.addEventListener("click", (event) => event.target.closest("a") && keepPlace(), true);
for (const type of ["hashchange", "redraw", "session"]) addEventListener(type, attempt(show));
addEventListener("storage", (event) => event.key === "session" && dispatchEvent(new Event("session")));
document.getElementById("sign-out").addEventListener("click", () => forgetUploads() && signOut());
attempt(show)();
