import { code, element, notify } from "../dom.js";
import { form, needed } from "../forms.js";
import { signIn } from "../session.js";

async function enter(authorization, wrong) {
  try {
    await signIn(authorization);
    dispatchEvent(new Event("session"));
  } catch (error) {
    notify(error.status === 401 ? wrong : error.message);
  }
}

function withKey({ access, secret }) {
  const credentials = btoa(String.fromCharCode(...new TextEncoder().encode(`${access}:${secret}`)));
  return enter(`Basic ${credentials}`, "That key is wrong, or has expired.");
}

export function signInPage(page) {
  const secret = { type: "password", autocomplete: "current-password" };
  page.append(
    element(
      "section.card.stack.narrow",
      {},
      element("h1", {}, "Sign in"),
      element("p", {}, "With your own key, to see and manage what it may:"),
      form(
        "Sign in",
        [needed("Access key", "access", { autocomplete: "username" }), needed("Secret key", "secret", secret)],
        withKey,
      ),
      element("p", {}, "As the admin: on this host, run ", code("crushstore dashboard"), " and open its link."),
      form("Sign in as admin", [needed("Or what is in admin.token", "token", { type: "password" })], ({ token }) =>
        enter(`Bearer ${encodeURIComponent(token)}`, "That is not this host's admin token."),
      ),
    ),
  );
}
