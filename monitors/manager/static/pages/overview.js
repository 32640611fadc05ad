import { drawPgs, lineChart, pgLegend } from "../charts.js";
import { card, code, element, meter, pill, soft, update } from "../dom.js";
import { bytes, clock, counted, number, seconds } from "../format.js";
import { headline, watch } from "../pulse.js";
import { call } from "../session.js";

const KEPT_POINTS = 450;
// The rest are folded away, or the page would jump about while the cluster heals.
const SHOWN_PROBLEMS = 2;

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
  return text.split(/(?<=: |then )(crushstore .*?)(?=[.,] |$)/).map((part, place) => (place % 2 ? code(part) : part));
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

function figures({ capacity, survives, settings, osds, monitors, epoch, packing }) {
  const figure = (title, value, ...rest) =>
    element("section.card.stack.figure", {}, element("h2", {}, title), element("strong", {}, value), rest);
  const { used_bytes: used, free_bytes: free, down_bytes: away, room_bytes: room } = capacity;
  const hosts = counted(new Set(osds.map((osd) => osd.host)).size, "host");
  const unit = ["rack", "host", "drive", "osd"].find((kind) => survives[`${kind}s`] > 0);
  return [
    figure(
      "Space, over all copies",
      `${bytes(used)} used`,
      meter(used / (used + free || 1)),
      away > 0 && soft(`${bytes(away)} of it is on OSDs that are down`),
      soft(`${bytes(free)} free${room === null ? "" : `, enough for ${bytes(room)} of files`}`),
    ),
    figure(
      "Saved by packing",
      bytes(Math.max(0, packing.saved_bytes)),
      soft(
        packing.scheme === "copies"
          ? "Cold data is compressed, and stays copies"
          : `Cold data is coded as ${packing.scheme}`,
      ),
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
  return osd.in ? pill("ok", "up") : pill("note", osd.pgs + osd.fragments ? "draining" : "drained");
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

function silence(error, answeredAt) {
  const last = answeredAt ? ` The last answer came at ${clock(answeredAt)}.` : "";
  const check = error.status
    ? ["On this host, run ", code("crushstore status"), ", and if a monitor hangs, ", code("crushstore restart")]
    : [
        "If the cluster is stopped, run ",
        code("crushstore up"),
        " on this host. Otherwise run ",
        code("crushstore status"),
      ];
  return [
    verdict("error", "The cluster's state is not known", `${error.message}${last}`),
    element("p", {}, soft("What to do: "), check),
  ];
}

export function overview(page) {
  const [news, more, rest] = [element(".stack"), element("details", { hidden: "" }), element(".stack", { hidden: "" })];
  const [numbers, graphs, hosts] = [element(".columns"), element(".columns.thirds"), element(".tree")];
  const canvas = element("canvas", { role: "img", "aria-label": "One square for each PG" });
  const [legend, time] = [element(".row.legend", { id: "pgs" }), element("p.soft")];
  const pgs = card(["Placement groups ", soft("· each square is a share of the data")], canvas, legend);
  rest.append(numbers, element(".columns.halves", {}, pgs, card("Racks, hosts and OSDs", hosts)), graphs, time);
  let points = [];

  async function draw(status) {
    const rows = status.problems.map(problemRow);
    const folded = rows.splice(SHOWN_PROBLEMS);
    update(news, verdict(...headline(status)), ...rows);
    update(more, element("summary.soft", {}, `${folded.length} more`), ...folded);
    [more.hidden, rest.hidden] = [!folded.length, false];
    update(numbers, ...figures(status));
    update(legend, ...pgLegend(status.pgs));
    drawPgs(canvas, status.pg_states);
    time.textContent = `As of ${clock(Date.now())}`;
    const ask = (path, query) => call("GET", path, { query, quiet: true, timeout: 2000 }).catch(() => []);
    const [reports, later] = await Promise.all([
      ask("/api/hosts"),
      ask("/api/history", { after: points.at(-1)?.time }),
    ]);
    points = [...points, ...later].slice(-KEPT_POINTS);
    update(hosts, ...tree(status, reports));
    update(graphs, ...charts(points));
  }

  function take({ status, error, answeredAt }) {
    if (status) return draw(status);
    more.hidden = rest.hidden = true;
    update(news, ...(error ? silence(error, answeredAt) : [soft("Asking the monitors…")]));
  }

  page.append(element("section.card.stack", { id: "health" }, news, more), rest);
  take({});
  watch(page, take);
}
