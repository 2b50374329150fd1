// Draws stacked bands as SVG, at the size that they are shown at, so that text keeps its size.
//
// A model has these:
//   xs         the place of each point, in ascending order
//   totals     the bytes at each point
//   bands      {fill, values, title}, the lowest first
//   highs      for each point, the most since the last point that has one, or null
//   levels     {dash, values}, in which a null is passed over
//   limits     {dash, name, bytes}
//   marks      {index, label, isAlarm}
//   rulers     {marks: [{index, label}], hasLines}, for rows of labels under the axis
//   ticks      a function of the axis's ends and a number of ticks
//   isStepped  whether a value holds until the next point

const MARGIN = { left: 68, right: 14, top: 24 };
const ROW_PIXELS = 18;
const LETTER_PIXELS = 7.4;
/** Epochs that lie closer than this, on average, get no lines. */
const EPOCH_PIXELS = 24;
const HEADROOM = 1.14;

/**
 * Returns the scale: `x` gives a point's pixel, and the plot lies from `top` to `bottom`.
 * Its `overlay` is for a cursor.
 */
function plot(svg, model, [first, last], width) {
  const { xs, totals, highs = [], levels = [], limits = [], rulers = [] } = model;
  const bottom = width < 560 ? 230 : 300;
  const [left, right] = [MARGIN.left, Math.max(width - MARGIN.right, MARGIN.left + 1)];
  const [from, to] = [xs[first], Math.max(xs[last], xs[first] + 1e-6)];
  const shown = (values, skipped = 0) => values.slice(first + skipped, last + 1);
  const heights = [shown(totals), shown(highs, 1), ...levels.map((own) => shown(own.values))];
  const ceiling = HEADROOM * most([1, ...heights.map(most), ...limits.map((own) => own.bytes)]);
  const across = (value) => left + ((value - from) / (to - from)) * (right - left);
  const scale = {
    left,
    right,
    bottom,
    first,
    last,
    top: MARGIN.top,
    x: (index) => across(xs[index]),
    y: (bytes) => bottom - (bytes / ceiling) * (bottom - MARGIN.top),
  };

  svg.replaceChildren();
  withAttributes(svg, { width, height: bottom + 8 + ROW_PIXELS * (1 + rulers.length) });
  for (const [bytes, label] of byteTicks(ceiling, 5)) {
    const y = scale.y(bytes);
    addShape(svg, "path", { class: "grid", d: `M${left} ${y}H${right}` });
    addShape(svg, "text", { x: left - 6, y: y + 4, "text-anchor": "end" }, label);
  }
  const ticks = model.ticks(from, to, Math.max((right - left) / 90, 2));
  plotLabels(
    svg,
    scale,
    0,
    ticks.map(([at, label]) => [across(at), label]),
    false,
  );
  plotHighs(svg, scale, model);
  plotBands(svg, scale, model);
  rulers.forEach(({ marks, hasLines }, row) => {
    const inside = marks.filter(({ index }) => index >= first && index <= last);
    plotLabels(
      svg,
      scale,
      row + 1,
      inside.map((own) => [scale.x(own.index), own.label]),
      hasLines,
    );
  });
  for (const { dash, values } of levels) {
    const points = indices(first, last).filter((index) => values[index] !== null);
    const d = points.map((index) => `${scale.x(index)} ${scale.y(values[index])}`).join("L");
    if (d) addShape(svg, "path", { class: `level ${dash}`, d: `M${d}` });
  }
  plotLimits(svg, scale, model);
  const overlay = addShape(svg, "g", { class: "overlay" });
  plotMarks(svg, scale, model);
  return { ...scale, overlay };
}

function indices(first, last) {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

/** The points of a curve from `first` to `last`, as text. */
function curve({ x, y }, values, first, last, isStepped) {
  const points = [];
  const point = (index, bytes) => points.push(`${x(index).toFixed(1)} ${y(bytes).toFixed(1)}`);
  for (let index = first; index <= last; index++) {
    const isLevel = values[index] === values[index - 1] && values[index] === values[index + 1];
    if (isLevel && index > first && index < last) continue;
    if (isStepped && index > first) point(index, values[index - 1]);
    point(index, values[index]);
  }
  return points;
}

function plotBands(svg, scale, { xs, bands, isStepped }) {
  let floor = xs.map(() => 0);
  for (const { fill, values, title } of bands) {
    const first = Math.max(values.findIndex((own) => own > 0) - 1, scale.first);
    const last = Math.min(values.findLastIndex((own) => own > 0) + 1, scale.last);
    const roof = floor.map((own, index) => own + values[index]);
    if (first <= last) {
      const [upper, lower] = [roof, floor].map((own) => curve(scale, own, first, last, isStepped));
      const d = `M${[...upper, ...lower.reverse()].join("L")}Z`;
      addShape(addShape(svg, "path", { class: `band ${fill}`, d }), "title", {}, title);
    }
    floor = roof;
  }
}

function plotHighs(svg, { x, y, first, last, bottom }, { highs = [] }) {
  let [d, since] = ["", first];
  for (const index of indices(first, last).slice(1)) {
    if (highs[index] === null || highs[index] === undefined) continue;
    d += `M${x(since)} ${bottom}V${y(highs[index])}H${x(index)}V${bottom}Z`;
    since = index;
  }
  if (d) addShape(svg, "path", { class: "highs", d });
}

/** A row of labels under the axis. Those that would touch the one before are left out. */
function plotLabels(svg, { left, right, top, bottom }, row, labels, hasLines) {
  let free = 0;
  for (const [x, label] of labels) {
    const half = (label.length * LETTER_PIXELS) / 2;
    const middle = Math.min(x, right + MARGIN.right - half);
    if (hasLines && labels.length * EPOCH_PIXELS <= right - left) {
      addShape(svg, "path", { class: "epoch", d: `M${x} ${top}V${bottom}` });
    }
    if (middle - half < free) continue;
    free = middle + half + (row ? 22 : 6);
    const y = bottom + ROW_PIXELS * (row + 1);
    addShape(svg, "path", { class: "tick", d: `M${x} ${y - 11}v${row ? -4 : -7}` });
    addShape(svg, "text", { x: middle, y: y + 1, "text-anchor": "middle" }, label);
  }
}

/** Their labels go on the side that the peak is not on. One that has no room is in the legend only. */
function plotLimits(svg, { x, y, left, right }, { limits = [], marks, totals }) {
  const peak = marks[0]?.index;
  const isLeft = peak === undefined || x(peak) > (left + right) / 2;
  let labelled = Infinity;
  for (const { dash, name, bytes } of limits) {
    addShape(svg, "path", { class: `level limit ${dash}`, d: `M${left} ${y(bytes)}H${right}` });
    const label = `${name} ${size(bytes)}`;
    const reach = (label.length + (marks[0]?.label.length ?? 0)) * LETTER_PIXELS;
    const isBesidePeak = Math.abs(y(totals[peak]) - 10 - y(bytes)) < 20;
    const meetsPeak = isBesidePeak && Math.abs(x(peak) - (isLeft ? left : right)) < reach;
    if (labelled - y(bytes) < 14 || meetsPeak) continue;
    labelled = y(bytes);
    const at = { x: isLeft ? left + 4 : right - 16, "text-anchor": isLeft ? "start" : "end" };
    addShape(svg, "text", { ...at, y: y(bytes) - 5, class: "note" }, label);
  }
}

function plotMarks(svg, { x, y, first, last, left, right, top, bottom }, { marks, totals }) {
  let hasAlarm = false;
  for (const { index, label, isAlarm } of [...marks].reverse()) {
    if (index < first || index > last) continue;
    const half = (label.length * LETTER_PIXELS) / 2;
    const middle = Math.min(Math.max(x(index), left + half), right + MARGIN.right - half - 1);
    const text = { x: middle, "text-anchor": "middle" };
    if (isAlarm) {
      addShape(svg, "path", { class: "failure", d: `M${x(index)} ${top - 6}V${bottom}` });
      if (!hasAlarm) addShape(svg, "text", { ...text, y: top - 10, class: "note alarm" }, label);
      hasAlarm = true;
    } else {
      addShape(svg, "circle", { class: "peak", cx: x(index), cy: y(totals[index]), r: 4.5 });
      const box = {
        x: middle - half,
        y: y(totals[index]) - 28,
        width: 2 * half,
        height: 19,
        rx: 4,
      };
      addShape(svg, "rect", { class: "tag", ...box });
      addShape(svg, "text", { ...text, y: box.y + 14, class: "strong" }, label);
    }
  }
}

/** The whole of the model, small, with the part that is shown set off. */
function plotOverview(svg, { xs, totals, isStepped }, [first, last], width) {
  const [height, end, ceiling] = [26, xs.length - 1, most([1, ...totals])];
  const room = width - MARGIN.left - MARGIN.right;
  const x = (index) => MARGIN.left + (room * (xs[index] - xs[0])) / (xs[end] - xs[0] || 1);
  const y = (bytes) => height - 1 - ((height - 4) * bytes) / ceiling;
  svg.replaceChildren();
  withAttributes(svg, { width, height });
  const d = `M${x(0)} ${y(0)}L${curve({ x, y }, totals, 0, end, isStepped).join("L")}V${y(0)}Z`;
  addShape(svg, "path", { class: "outline", d });
  const span = Math.max(x(last) - x(first), 2);
  addShape(svg, "rect", { class: "window", x: x(first), y: 1, width: span, height: height - 2 });
  addShape(svg, "text", { x: MARGIN.left - 6, y: 18, "text-anchor": "end" }, "all");
}
