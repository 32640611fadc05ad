import { buckets, files } from "./buckets.js";
import { attempt, element, notify } from "./dom.js";
import { overview } from "./overview.js";
import { api, images, locate } from "./pages.js";
import { isSignedIn, signIn, signOut } from "./session.js";

const PAGES = new Map(Object.entries({ overview, buckets, files, images, locate, api }));
const SIGN_IN = "#sign-in=";
const nav = document.querySelector("nav");

function signInPage(page) {
  const token = element("input.wide", { type: "password", required: "", "aria-label": "Admin token" });
  async function submit() {
    await signIn(token.value.trim()).catch((error) => notify(error.message));
    if (isSignedIn()) await show();
  }
  page.append(
    element(
      "section.card.stack.narrow",
      {},
      element("h1", {}, "Sign in"),
      element("p", {}, "On this host, run ", element("code", {}, "crushstore dashboard"), " and open its link."),
      element("p.soft", {}, "Or paste what is in admin.token, in the cluster's folder:"),
      element("form.row", { submit }, token, element("button", {}, "Sign in")),
    ),
  );
}

async function show() {
  if (location.hash.startsWith(SIGN_IN)) {
    const code = location.hash.slice(SIGN_IN.length);
    history.replaceState(null, "", "#overview");
    await signIn(code).catch((error) => {
      if (!isSignedIn()) notify(error.status === 401 ? "That link has expired, or is not whole." : error.message);
    });
  }
  const [asked, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(asked) ? asked : "overview";
  // Each visit gets a node of its own, so a late answer for the page before draws nowhere.
  const page = element(".stack");
  document.querySelector("main").replaceChildren(page);
  document.title = "crushstore";
  nav.hidden = !isSignedIn();
  for (const tab of nav.querySelectorAll("a")) {
    tab.ariaCurrent = tab.hash === `#${name === "files" ? "buckets" : name}` ? "page" : null;
  }
  await (isSignedIn() ? PAGES.get(name) : signInPage)(page, Object.fromEntries(new URLSearchParams(query)));
}

addEventListener("hashchange", attempt(show));
addEventListener("signedout", attempt(show));
document.getElementById("sign-out").addEventListener("click", signOut);
attempt(show)();
