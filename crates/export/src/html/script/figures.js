// Figures as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

const sum = (values) => values.reduce((total, own) => total + own, 0);
const most = (values) => values.reduce((highest, own) => Math.max(highest, own ?? 0), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = (number) => Math.round(number).toLocaleString("en-US");
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** The same text as the command's own, which rounds an exact half to the even digit. */
function size(bytes) {
  let unit = 0;
  for (; bytes >= 999.5 && unit < UNITS.length - 1; unit++) bytes /= 1024;
  const decimals = bytes < 9.95 && unit > 0 ? 1 : 0;
  const scaled = bytes * 10 ** decimals;
  if (scaled % 2 === 0.5) bytes = Math.floor(scaled) / 10 ** decimals;
  return `${bytes.toFixed(decimals)} ${UNITS[unit]}`;
}

function change(bytes) {
  return (bytes > 0 ? "+" : bytes < 0 ? "−" : "") + size(Math.abs(bytes));
}

function percent(part, total) {
  const share = (100 * part) / Math.max(total, 1);
  return `${share.toFixed(share < 9.95 ? 1 : 0)}%`;
}

function clock(seconds, decimals = seconds < 1 ? 3 : seconds < 120 ? 2 : 0) {
  if (seconds < 120 || decimals > 0) return `${seconds.toFixed(decimals)} s`;
  const all = Math.round(seconds);
  const parts = [
    [Math.floor(all / 3600), "h"],
    [Math.floor(all / 60) % 60, "min"],
    [all % 60, "s"],
  ];
  return parts
    .filter(([amount]) => amount)
    .map((part) => part.join(" "))
    .join(" ");
}

/** The least of 1, 2 or 5 times a power of ten that is at least `least`. */
function roundGap(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

function multiples(from, to, gap) {
  const first = Math.ceil(from / gap);
  const length = clamp(Math.floor(to / gap) - first + 1, 0, 50);
  return Array.from({ length }, (_, index) => (first + index) * gap);
}

// Each of these gives about `wanted` ticks of an axis, as places with their labels.

function byteTicks(top, wanted) {
  const unit = clamp(Math.floor(Math.log2(top / 1.5) / 10), 0, UNITS.length - 1);
  const gap = Math.max(roundGap(top / 1024 ** unit / wanted), unit ? 0 : 1);
  return multiples(0, top / 1024 ** unit, gap).map((own) => [
    own * 1024 ** unit,
    own ? `${+own.toFixed(2)} ${UNITS[unit]}` : "0",
  ]);
}

function timeTicks(from, to, wanted) {
  const least = (to - from) / wanted;
  const unit = least > 1800 ? 3600 : least > 30 ? 60 : 1;
  const gap = unit * roundGap(unit > 1 ? Math.max(least / unit, 1) : least);
  const decimals = clamp(Math.ceil(-Math.log10(gap) - 1e-9), 0, 9);
  return multiples(from, to, gap).map((own) => [own, clock(own, decimals)]);
}

function countTicks(from, to, wanted) {
  const gap = Math.max(roundGap((to - from) / wanted), 1);
  return multiples(from, to, gap).map((own) => [own, whole(own)]);
}
