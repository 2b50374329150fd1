
"use strict";

const FRAME_PIXELS = 19;
const NARROWEST_FRAME = 0.002;
const SHOWN_ROWS = 100;
const MAP_STRIPS = 4;
const MAP_COLOURS = ["#0062b1", "#e68c00", "#2e9e6b", "#8a5cc2", "#56b4e9"];
const OTHER_COLOUR = "#9aa3ad";
const KINDS = { user: "your code", python: "Python library", op: "op", native: "native" };

/** Appends an element. Text is only ever set as text. */
function add(parent, tag, className = "", text = "") {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { className, textContent: text }),
  );
}

/** Appends an entry of a legend, and returns its swatch. */
function addKey(legend, text) {
  const key = add(legend, "span", "key");
  const swatch = add(key, "i");
  key.append(text);
  legend.append(" ");
  return swatch;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${bytes.toFixed(bytes < 9.95 && unit > 0 ? 1 : 0)} ${units[unit]}`;
}

function place(element, start, width) {
  Object.assign(element.style, { left: `${100 * start}%`, width: `${100 * width}%` });
}

function drawTimeline(section, { title, chart }) {
  add(section, "h3", "", title);
  if (!chart) return add(section, "p", "", "It could not be drawn.");
  const legend = add(section, "p");
  for (const [name, colour] of chart.legend) addKey(legend, name).style.background = colour;
  const frame = add(section, "div", "chart");
  frame.innerHTML = chart.svg;
  const [cursor, reading] = [add(frame, "div", "cursor"), add(section, "p", "reading")];
  frame.onpointermove = (event) => {
    const { left, width } = frame.getBoundingClientRect();
    const distance = ([share]) => Math.abs(left + share * width - event.clientX);
    const [share, text] = chart.readings.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    place(cursor, share, 0);
    reading.textContent = text;
  };
}

function drawFlame(section, { total, floor, calls, nodes }) {
  if (!nodes.length) return add(section, "p", "", total ? "No stack stands out." : "Nothing.");
  const legend = add(section, "p");
  for (const [kind, name] of Object.entries(KINDS)) addKey(legend, name).className = kind;
  legend.append("Click a frame to zoom in, and the top one to zoom out. Deep stacks scroll.");
  if (floor) legend.append(` Frames of ${size(floor)} or less count only in their callers.`);
  const [graph, reading] = [add(section, "div", "flame"), add(section, "p", "reading")];
  const all = [[-1, 0, total, calls.push([`all: ${size(total)}`, "heading"]) - 1], ...nodes];
  const zoom = (from, span) => {
    graph.replaceChildren();
    let rows = 0;
    for (const [depth, start, bytes, call] of all) {
      const [left, right] = [Math.max(start, from), Math.min(start + bytes, from + span)];
      if (right - left < span * NARROWEST_FRAME) continue;
      const [name, kind] = calls[call];
      const frame = add(graph, "div", kind, right - left > span * 0.02 ? name : "");
      place(frame, (left - from) / span, (right - left) / span);
      frame.style.top = `${(depth + 1) * FRAME_PIXELS}px`;
      frame.title = `${size(bytes)} (${((100 * bytes) / total).toFixed(1)}%) ${name}`;
      frame.onpointerenter = () => (reading.textContent = frame.title);
      frame.onclick = () => zoom(start, bytes);
      rows = Math.max(rows, depth + 2);
    }
    graph.style.height = `${rows * FRAME_PIXELS}px`;
  };
  zoom(0, total);
}

function drawMap(section, { title, request, stretches }) {
  const sum = (figure) => stretches.reduce((bytes, own) => bytes + own[figure], 0);
  const holes = stretches.filter((own) => own.line === null).map((own) => own.free);
  const largest = holes.length ? `, and the largest hole was ${size(Math.max(...holes))}` : "";
  section.hidden = false;
  add(section, "h3", "", `${title}: ${size(sum("free"))} of ${size(sum("bytes"))} was free${largest}`);

  const held = new Map();
  for (const { line, bytes, free } of stretches) {
    if (line !== null) held.set(line, (held.get(line) ?? 0) + bytes - free);
  }
  const lines = [...held.keys()].sort((a, b) => held.get(b) - held.get(a));
  const colour = (line) => MAP_COLOURS[lines.indexOf(line)] ?? OTHER_COLOUR;
  const legend = add(section, "p");
  addKey(legend, "hole").className = "hole";
  for (const line of lines.slice(0, MAP_COLOURS.length)) {
    addKey(legend, `${line}, ${size(held.get(line))}`).style.background = colour(line);
  }
  if (lines.length > MAP_COLOURS.length) addKey(legend, "other lines").style.background = OTHER_COLOUR;

  const stripBytes = sum("bytes") / MAP_STRIPS;
  const strips = Array.from({ length: MAP_STRIPS }, () => add(section, "div", "strip"));
  let start = 0;
  for (const { bytes, free, line, startsSlab } of stretches) {
    strips.forEach((strip, row) => {
      const left = Math.max(start / stripBytes - row, 0);
      const right = Math.min((start + bytes) / stripBytes - row, 1);
      if (right <= left) return;
      const piece = add(strip, "div", line === null ? "hole" : "");
      piece.classList.toggle("slab", startsSlab && start / stripBytes >= row);
      place(piece, left, right - left);
      const rest = free ? `, with ${size(free)} of small holes` : "";
      piece.title = line === null ? `a hole of ${size(bytes)}` : `${size(bytes - free)}, ${line}${rest}`;
      if (line !== null) Object.assign(piece.style, { background: colour(line), opacity: 1 - free / bytes });
    });
    start += bytes;
  }
  const fits = request <= stripBytes;
  add(section, "p", "", `The request was for ${size(request)}${fits ? ", which is this long:" : "."}`);
  if (fits) add(section, "div", "request").style.width = `${(100 * request) / stripBytes}%`;
}

function drawTable(section, rows, count) {
  const [search, body, footer] = ["input", "tbody", "p"].map((tag) => section.querySelector(tag));
  const show = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter(({ space, line, path, source, op }) => {
      const text = [space, line, path, source, op].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    body.replaceChildren();
    for (const row of found.slice(0, SHOWN_ROWS)) {
      const figure = (bytes) => (row.estimated && bytes ? "~" : "") + size(bytes);
      const cells = [row.growth, row.peak, row.live].map(figure);
      const element = Object.assign(add(body, "tr"), { title: row.path });
      for (const text of [...cells, row.space, row.line, row.source, row.op]) add(element, "td", "", text);
    }
    const rest = count > rows.length ? ` The page has ${rows.length} of ${count}, and the CSV format all.` : "";
    footer.textContent = `Showing ${body.children.length} of ${found.length} lines.${rest}`;
  };
  search.oninput = show;
  for (const button of section.querySelectorAll("button")) {
    button.onclick = () => {
      rows.sort((a, b) => b[button.name] - a[button.name]);
      show();
    };
  }
  show();
}

const section = (id) => document.getElementById(id);
const data = JSON.parse(section("data").textContent);
for (const map of data.maps) drawMap(section("maps"), map);
for (const timeline of data.timelines) drawTimeline(section("timelines"), timeline);
if (data.timelineCount > data.timelines.length) {
  const text = `These are ${data.timelines.length} of ${data.timelineCount}. The Perfetto format has all.`;
  add(section("timelines"), "p", "", text);
}
for (const id of ["growth", "peak"]) drawFlame(section(id), data[id]);
drawTable(section("lines"), data.rows, data.rowCount);
