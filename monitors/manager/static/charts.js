import { card, element, shape, swatch } from "./dom.js";
import { counted, number } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [370, 128, 62, 8, 108];
const WINDOWS_SECONDS = [60, 120, 300, 900];
const GAP_SECONDS = 12;

// `series` holds [label, field of a point, colour]. `step` is the ratio between the units that `format` uses.
export function lineChart(title, points, series, format, { least, step = 1000 }) {
  const last = points.at(-1);
  const end = last?.time ?? 0;
  const span = WINDOWS_SECONDS.find((length) => length >= end - (points[0]?.time ?? 0)) ?? WINDOWS_SECONDS.at(-1);
  const shown = points.filter((point) => point.time >= end - span);
  const most = Math.max(least, ...series.flatMap(([, field]) => shown.map((point) => point[field] ?? 0)));
  const unit = step ** Math.floor(Math.log(most) / Math.log(step));
  const top = unit * [1, 2, 4, 10, 20, 40, 100, 200, 400, step].find((round) => round * unit >= most || round === step);
  const x = (time) => (WIDTH - 1 - ((WIDTH - 1 - LEFT) * (end - time)) / span).toFixed(1);
  const y = (value) => (BOTTOM - ((BOTTOM - TOP) * value) / top).toFixed(1);

  function line([, field, colour]) {
    const known = shown.filter((point) => point[field] !== null);
    const moves = known.map((point, place) => {
      const joined = place && point.time - known[place - 1].time < GAP_SECONDS;
      return `${joined ? "L" : "M"}${x(point.time)} ${y(point[field])}h0`;
    });
    return shape("path", { d: moves.join(""), style: { stroke: `var(--${colour})` } });
  }
  const grid = [0, top / 2, top].map((value) => [
    shape("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    shape("text", { x: LEFT - 6, y: y(value), dy: 3.5, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const times = [
    shape("text", { x: LEFT, y: HEIGHT - 3 }, `${counted(span / 60, "minute")} ago`),
    shape("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
  ];
  const legend = series.map(([label, field, colour]) => {
    const value = last?.[field] ?? null;
    return element("span", {}, swatch(colour), `${label} `, element("b", {}, value === null ? "–" : format(value)));
  });
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return card(
    title,
    shape("svg", attributes, grid, times, series.map(line).reverse()),
    element(".row.legend", {}, legend),
  );
}

// By the letters of `pg_states`.
const PG_STATES = {
  c: ["clean", "all copies in place"],
  m: ["moving", "moving"],
  d: ["degraded", "short of a copy"],
  p: ["peering", "starting"],
  w: ["waiting", "too few copies to serve"],
  x: ["down", "no live copy"],
};

export function pgLegend(counts) {
  const present = Object.values(PG_STATES).filter(([state]) => counts[state]);
  return present.map(([state, words]) =>
    element("span", {}, swatch(state), element("b", {}, number(counts[state])), ` ${words}`),
  );
}

// On a canvas, since a large cluster has tens of thousands.
export function drawPgs(canvas, letters) {
  const columns = Math.max(16, 2 ** Math.ceil(Math.log2(Math.sqrt(letters.length * 3))));
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  const cell = canvas.width / columns;
  canvas.height = Math.ceil(Math.ceil(letters.length / columns) * cell);
  const [pen, style, gap] = [canvas.getContext("2d"), getComputedStyle(canvas), cell > 5 ? cell * 0.14 : 0];
  for (const [letter, [state]] of Object.entries(PG_STATES)) {
    pen.fillStyle = style.getPropertyValue(`--${state}`);
    pen.beginPath();
    for (let pg = letters.indexOf(letter); pg >= 0; pg = letters.indexOf(letter, pg + 1)) {
      pen.roundRect((pg % columns) * cell, Math.floor(pg / columns) * cell, cell - gap, cell - gap, gap);
    }
    pen.fill();
  }
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const [column, row] = [offsetX, offsetY].map((offset) => Math.floor((offset * devicePixelRatio) / cell));
    const pg = row * columns + column;
    canvas.title = letters[pg] ? `PG ${pg}: ${PG_STATES[letters[pg]][1]}` : "";
  };
}
