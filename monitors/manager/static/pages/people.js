import { action, announce, card, code, done, element, redraw, soft, table } from "../dom.js";
import { date } from "../format.js";
import { count, field, form, needed, tick } from "../forms.js";
import { call } from "../session.js";
import { accessTable } from "./sharing.js";

const at = (...parts) => `/api/${parts.map(encodeURIComponent).join("/")}`;

function showKey({ name, access_key: access, secret_key: secret }) {
  redraw();
  announce(`The key of ${name} is shown only now. Access key: `, code(access), " Secret key: ", code(secret));
}

function remover(title, question, path) {
  const remove = async () => confirm(question) && (await call("DELETE", path).then(() => done("Removed.")));
  return action(title, remove, ".danger");
}

function usersCard(users) {
  const rotate = async (name) =>
    confirm(`The present key of ${name} stops working. Go on?`) &&
    showKey(await call("POST", at("users", name, "rotate")));
  const rows = users.map(({ name, access_key: key, no_buckets: isLimited }) => [
    element("b.name", {}, name),
    code(key),
    isLimited ? "no" : "yes",
    element(
      ".row.actions",
      {},
      action("New key", () => rotate(name)),
      name !== "admin" && remover("Remove", `Remove ${name}?`, at("users", name)),
    ),
  ]);
  const add = async (json) => showKey(await call("POST", "/api/users", { json }));
  const adder = form("Add user", [needed("Name", "name"), tick("May not make buckets", "no_buckets")], add);
  return card("Users", adder, table(["Name", "Access key", "Makes buckets", ""], rows));
}

function groupsCard(groups) {
  const member = (group, user) =>
    element("span", {}, `${user} `, remover("×", `Take ${user} out of ${group}?`, at("groups", group, "users", user)));
  const rows = groups.map(({ name, users }) => [
    element("b.name", {}, name),
    element(
      ".row",
      {},
      users.map((user) => member(name, user)),
    ),
    remover("Remove", `Remove ${name}, and end its shares?`, at("groups", name)),
  ]);
  async function add({ group, users }) {
    await call("POST", at("groups", group), { json: { users: users.split(/[\s,]+/).filter(Boolean) } });
    done(`Added to ${group}.`);
  }
  const adder = form("Add to group", [needed("Group", "group"), needed("Users", "users")], add);
  return card("Groups", adder, table(["Name", "Members", ""], rows, "There are no groups."));
}

function keysCard(keys) {
  const rows = keys.map(({ name, access_key: key, path, read_only: reads, expires }) => [
    element("b.name", {}, name),
    code(key),
    element("span.name", {}, `${reads ? "reads" : "reads and writes"} ${path ?? "all that its user may"}`),
    expires ? date(expires) : soft("never"),
    remover("Remove", `The key ${key} stops working. Go on?`, at("keys", key)),
  ]);
  async function add({ user, path, read_only, days }) {
    const json = {
      user,
      read_only,
      path: path || null,
      expires_seconds: days === null ? null : Math.round(days * 86400),
    };
    showKey(await call("POST", "/api/keys", { json }));
  }
  const fields = [
    needed("User", "user"),
    field("Only this path", { name: "path" }),
    count("Lasts, in days", "days", ""),
    tick("Only reads", "read_only"),
  ];
  return card(
    "Narrower keys",
    form("Add key", fields, add),
    table(["User", "Access key", "It", "Expires", ""], rows, "There are none."),
  );
}

export async function people(page) {
  page.append(element("h1", {}, "People"));
  const [users, groups, keys, shares] = await Promise.all(
    ["users", "groups", "keys", "shares"].map((name) => call("GET", at(name))),
  );
  const shared = card("Who else can reach each bucket", accessTable(shares.filter((row) => row.by !== "owner")));
  page.append(usersCard(users), groupsCard(groups), keysCard(keys), shared);
}
