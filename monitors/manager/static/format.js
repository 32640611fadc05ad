const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const date = (unix) => new Date(unix * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const clock = (milliseconds) => new Date(milliseconds).toLocaleTimeString();
export const seconds = (value) => (value < 1 ? `${number(value * 1000)} ms` : `${number(value)} s`);

export function bytes(value) {
  const power = Math.max(0, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${UNITS[power]}`;
}

export function duration(value) {
  const [unit, size] = Object.entries({ day: 86400, hour: 3600, minute: 60 }).find(([, each]) => value >= each) ?? [
    "second",
    1,
  ];
  return counted(value / size, unit);
}
