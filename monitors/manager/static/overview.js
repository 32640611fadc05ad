import { drawPgs, lineChart, pgLegend } from "./charts.js";
import { card, element, meter, pill, soft, update } from "./dom.js";
import { bytes, counted, number, seconds } from "./format.js";
import { call } from "./session.js";

const REFRESH_MILLISECONDS = 1000;
const KEPT_POINTS = 450;
// The rest are folded away, or the page would jump about while the cluster heals.
const SHOWN_PROBLEMS = 2;

function headline({ health, pgs, problems }) {
  const copying = problems.some((problem) => problem.progress !== null);
  const served = pgs.peering ? "Some requests wait for a moment." : "Every file can be read and written.";
  if (pgs.down + pgs.waiting) return ["Some data cannot be reached", "Requests for it wait, and then fail."];
  if (health === "error") return ["The cluster needs you now", `${problems[0].summary}.`];
  if (pgs.degraded)
    return copying ? ["Healing", `Missing copies are being rebuilt. ${served}`] : ["Some copies are missing", served];
  if (pgs.moving) return ["Rebalancing", `Copies are moving to where they belong. ${served}`];
  if (health === "warning") return ["Something needs a look", `${problems[0].summary}.`];
  return ["Healthy", `Every copy is where it belongs. ${served}`];
}

function verdict(tone, title, sentence) {
  const mark = element(".mark", { "aria-hidden": "true" }, tone === "ok" ? "✓" : "!");
  return element(
    `.verdict.${tone}`,
    {},
    mark,
    element("", {}, element("h1", {}, title), element("p.soft", {}, sentence)),
  );
}

// A problem's advice gives its commands after a colon.
function advice(text) {
  return text
    .split(/(?<=: |then )(crushstore .*?)(?=[.,] |$)/)
    .map((part, place) => (place % 2 ? element("code", {}, part) : part));
}

function problemRow({ severity, summary, why, action, progress }) {
  const words = element("p", {}, element("b", {}, `${summary}. `), soft(why));
  const details = element(
    "",
    {},
    words,
    element("p", {}, soft("What to do: "), advice(action)),
    progress > 0 && meter(progress),
  );
  return element(".problem", {}, pill(severity, severity), details);
}

function figures({ capacity, survives, settings, osds, monitors, epoch }) {
  const figure = (title, value, ...rest) =>
    element("section.card.stack.figure", {}, element("h2", {}, title), element("strong", {}, value), rest);
  const { used_bytes: used, free_bytes: free } = capacity;
  const hosts = counted(new Set(osds.map((osd) => osd.host)).size, "host");
  const unit = ["rack", "host", "drive", "osd"].find((kind) => survives[`${kind}s`] > 0);
  return [
    figure(
      "Space",
      `${bytes(used)} used`,
      meter(used / (used + free || 1)),
      soft(`${bytes(free)} free, enough for ${bytes(free / settings.copies)} of files`),
    ),
    figure(
      "Survives losing",
      unit ? counted(survives[`${unit}s`], unit.replace("osd", "OSD")) : "Nothing more",
      soft(survives.summary),
    ),
    figure(
      "OSDs",
      `${osds.filter((osd) => osd.up).length} of ${osds.length} up`,
      soft(`On ${hosts}, keeping ${settings.copies} ${settings.copies > 1 ? "copies" : "copy"} of each file`),
    ),
    figure(
      "Monitors",
      `${monitors.filter((monitor) => monitor.votes).length} of ${monitors.length} in quorum`,
      soft(`The map is at epoch ${number(epoch)}`),
    ),
  ];
}

function osdState(osd) {
  if (!osd.up) return pill("error", osd.in ? "down" : "down and out");
  if (osd.fullness !== "ok") return osd.fullness === "full" ? pill("error", "full") : pill("warning", "nearly full");
  return osd.in ? pill("ok", "up") : pill("note", osd.pgs ? "draining" : "drained");
}

function osdRow(osd) {
  const full = osd.total_bytes ? 1 - osd.free_bytes / osd.total_bytes : 0;
  const title = `Drive ${osd.drive} is ${Math.round(100 * full)}% full. Weight ${osd.weight}. ${osd.data_dir ?? ""}`;
  const pgs = osd.pgs === osd.wanted_pgs ? counted(osd.pgs, "PG") : `${osd.pgs} → ${counted(osd.wanted_pgs, "PG")}`;
  const space = meter(osd.used_bytes / (osd.used_bytes + osd.free_bytes || 1), osd.up ? "" : "note");
  return element(
    ".osd",
    { title },
    element("span", {}, `osd.${osd.id}`),
    osdState(osd),
    space,
    soft(bytes(osd.used_bytes)),
    soft(pgs),
  );
}

function tree({ osds, monitors }, reports) {
  const byHost = Map.groupBy(osds, (osd) => osd.host);
  const names = new Set([...byHost.keys(), ...[...monitors, ...reports].map((each) => each.host)]);
  function host(name) {
    const report = reports.find((each) => each.host === name);
    const daemons = report?.processes.map((process) => process.daemon) ?? [];
    const restarts = daemons.reduce((sum, daemon) => sum + daemon.restarts, 0);
    const facts = [
      "host",
      monitors.some((monitor) => monitor.host === name) && "monitor",
      daemons.some((daemon) => daemon.name.startsWith("gateway")) && "gateway",
      restarts && `${counted(restarts, "daemon restart")}`,
    ];
    const title = element(
      "h3",
      {},
      name,
      " ",
      soft(facts.filter(Boolean).join(" · ")),
      " ",
      Boolean(report?.silent) && pill("error", "silent"),
    );
    return element("", {}, title, element(".branch", {}, (byHost.get(name) ?? []).map(osdRow)));
  }
  const racks = Map.groupBy([...names].sort(), (name) => byHost.get(name)?.[0].rack ?? "");
  return [...racks]
    .sort(([one], [other]) => one.localeCompare(other))
    .flatMap(([rack, hosts]) =>
      rack
        ? element("", {}, element("h3", {}, rack, " ", soft("rack")), element(".branch", {}, hosts.map(host)))
        : hosts.map(host),
    );
}

function charts(points) {
  const moved = [
    ["read", "read_bytes", "accent"],
    ["write", "written_bytes", "ok"],
    ["heal", "recovered_bytes", "warning"],
  ];
  const answers = [
    ["all", "requests", "accent"],
    ["failed", "errors", "error"],
  ];
  const latencies = [
    ["median", "median_seconds", "accent"],
    ["99th percentile", "p99_seconds", "violet"],
  ];
  return [
    lineChart("Throughput", points, moved, (value) => `${bytes(value)}/s`, { least: 1 << 20, step: 1024 }),
    lineChart("S3 and WebHDFS requests", points, answers, (value) => `${number(value)}/s`, { least: 10 }),
    lineChart("S3 and WebHDFS latency", points, latencies, seconds, { least: 0.002 }),
  ];
}

export async function overview(page) {
  const [health, numbers, graphs] = [
    element("section.card.stack", { id: "health" }),
    element(".columns"),
    element(".columns.thirds"),
  ];
  const [canvas, legend, hosts] = [
    element("canvas", { role: "img", "aria-label": "One square for each PG" }),
    element(".row.legend", { id: "pgs" }),
    element(".tree"),
  ];
  const pgs = card(["Placement groups ", soft("· each square is a share of the data")], canvas, legend);
  const middle = element(".columns.halves", {}, pgs, card("Racks, hosts and OSDs", hosts));
  const [news, more] = [element(".stack"), element("details", { hidden: "" })];
  let points = [];

  async function refresh() {
    const after = points.at(-1)?.time ?? 0;
    const [status, reports, newPoints] = await Promise.all([
      call("GET", "/api/status"),
      call("GET", "/api/hosts"),
      call("GET", "/api/history", { query: { after } }),
    ]);
    if (!page.isConnected) return;
    if (!numbers.isConnected) page.append(numbers, middle, graphs);
    points = [...points, ...newPoints].slice(-KEPT_POINTS);
    const [title, sentence] = headline(status);
    document.title = `${title} · crushstore`;
    const rows = status.problems.map(problemRow);
    const folded = rows.splice(SHOWN_PROBLEMS);
    update(news, verdict(status.health, title, sentence), ...rows);
    update(more, element("summary.soft", {}, `${folded.length} more`), ...folded);
    more.hidden = !folded.length;
    update(numbers, ...figures(status));
    update(legend, ...pgLegend(status.pgs));
    update(hosts, ...tree(status, reports));
    update(graphs, ...charts(points));
    drawPgs(canvas, status.pg_states);
  }

  news.append(soft("Asking the monitors…"));
  health.append(news, more);
  page.append(health);
  for (let first = true; page.isConnected; first = false) {
    try {
      // A tab that nobody looks at asks nothing, so that the manager can go to sleep.
      if (first || !document.hidden) {
        await refresh();
        page.classList.remove("stale");
      }
    } catch (error) {
      if (page.isConnected) document.title = "No news · crushstore";
      page.classList.add("stale");
      more.hidden = true;
      update(news, verdict("error", "The cluster's state is not known", error.message));
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  }
}
