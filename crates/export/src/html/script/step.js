// One step's tensors from its first allocation to its last, each as a band of its own.

/** A longer step is drawn at the fullest moment of each of this many stretches. */
const STEP_POINTS = 600;
/** The rest, and those under this share of the peak, are summed for each colour. */
const [DRAWN_TENSORS, THINNEST_TENSOR] = [200, 0.002];
const LISTED_TENSORS = 5;
/** A layer or a line gets a colour if it allocated this share of the peak. */
const SMALLEST_GROUP = 0.001;

/** The bytes of some tensors at every moment. */
function levelsOf(tensors, end) {
  const levels = new Float64Array(end + 2);
  for (const { born, last, bytes } of tensors) {
    levels[born] += bytes;
    levels[last + 1] -= bytes;
  }
  for (let moment = 1; moment <= end; moment++) levels[moment] += levels[moment - 1];
  return levels.subarray(0, end + 1);
}

function fullest(levels, from, to) {
  let best = from;
  for (let moment = from; moment <= to; moment++) if (levels[moment] > levels[best]) best = moment;
  return best;
}

/** Time is counted afresh, in the allocations that the trace has. Returns the last moment. */
function renumber(tensors) {
  const births = [...new Set([0, ...tensors.map((own) => own.born)])].sort((a, b) => a - b);
  const moment = (time) => {
    let [low, high] = [0, births.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      [low, high] = births[middle] <= time ? [middle, high] : [low, middle - 1];
    }
    return low;
  };
  for (const own of tensors) {
    own.last = moment(Math.max(own.died ?? Infinity, own.born));
    own.born = moment(own.born);
  }
  return births.length - 1;
}

/** Each has a name, a fill and its tensors. The first is drawn lowest. */
function groupsOf(step, tensors, by, peak) {
  const groups = new Map();
  for (const own of tensors) {
    const name = own[by] ?? (by === "category" ? "other" : "");
    if (!groups.has(name)) groups.set(name, { name, tensors: [], atPeak: 0, all: 0 });
    const group = groups.get(name);
    group.tensors.push(own);
    group.all += own.bytes;
    if (own.born <= peak && peak <= own.last) group.atPeak += own.bytes;
  }
  if (by === "category") {
    const order = [...new Set(["other", "weights", "optimizer", "inputs", ...step.categories])];
    return order
      .filter((name) => groups.has(name))
      .map((name) => ({ ...groups.get(name), fill: name }));
  }
  const ranked = [...groups.values()].filter((own) => own.name);
  ranked.sort((a, b) => b.atPeak - a.atPeak || b.all - a.all);
  const names = ranked
    .filter((own) => own.all >= SMALLEST_GROUP * step.bytes)
    .map((own) => own.name);
  const byRank = () => new Map(COLOURS.map((own, rank) => [names[rank], own]));
  const colours = by === "line" ? coloursOf(step.space, names) : byRank();
  const rest = ranked.filter((own) => !colours.has(own.name)).flatMap((own) => own.tensors);
  const unnamed = by === "line" ? "not traced" : "in no layer, with weights and inputs";
  const named = ranked.filter((own) => colours.has(own.name)).reverse();
  return [
    { name: unnamed, fill: "start-up", tensors: groups.get("")?.tensors ?? [] },
    { name: `other ${by}s`, fill: "other", tensors: rest },
    ...named.map((own) => ({ ...own, fill: colours.get(own.name) })),
  ].filter((own) => own.tensors.length);
}

function nameOf({ op, shape, line }) {
  return [op || line || "what is not a traced tensor", shape].filter(Boolean).join(" ");
}

/** What is live at a moment, with tensors of one origin and size taken together. */
function listTensors(list, tensors, moment) {
  const kinds = new Map();
  for (const own of tensors) {
    if (!own.line || own.born > moment || moment > own.last) continue;
    const key = `${own.origin} ${own.bytes}`;
    if (!kinds.has(key)) kinds.set(key, { own, number: 0, bytes: 0 });
    kinds.get(key).number++;
    kinds.get(key).bytes += own.bytes;
  }
  list.replaceChildren();
  const headings = ["Largest tensors at the cursor", "Size", "Category", "Layer", "Line"];
  const body = addTable(list, headings).tBodies[0];
  const ranked = [...kinds.values()].sort((a, b) => b.bytes - a.bytes);
  for (const { own, number } of ranked.slice(0, LISTED_TENSORS)) {
    const figure = (number > 1 ? `${whole(number)} × ` : "") + size(own.bytes);
    const row = addRow(body, headings, ["", figure, own.category, own.layer ?? "", own.line]);
    add(row.firstChild, "code", "", nameOf(own));
  }
}

function lifeOf({ born, last, died }) {
  const start = born ? `allocation ${whole(born)}` : "before the step";
  return `live from ${start} ${died === null ? "to the end" : `to allocation ${whole(last)}`}`;
}

function drawStep(parent, step, id) {
  const tensors = step.tensors.map(([born, died, bytes, origin]) => {
    const { category, layer, line, op, shape } = step.origins[origin];
    return { category, layer, line, op, shape, origin, born, last: born, died, bytes };
  });
  const end = renumber(tensors);
  if (!end) return;
  const traced = levelsOf(tensors, end);
  const peak = step.wasRefused ? end : fullest(traced, 0, end);
  // Padding, and what libraries hold beside the tensors, are known only at the peak.
  tensors.push({ born: 0, last: end, died: null, bytes: Math.max(step.bytes - traced[peak], 0) });
  tensors.sort((a, b) => b.bytes - a.bytes);
  const stride = Math.ceil((end + 1) / STEP_POINTS);
  const crests = indices(0, Math.floor(end / stride)).map((at) =>
    fullest(traced, at * stride, Math.min((at + 1) * stride - 1, end)),
  );
  const moments = [...new Set([0, ...crests, peak, end])].sort((a, b) => a - b);
  // The last moment is there twice, which gives it a width.
  const xs = [...moments, end + 1];
  moments.push(end);
  const sample = (some) => {
    const levels = levelsOf(some, end);
    return moments.map((moment) => levels[moment]);
  };
  const isVisible = (own) => own.bytes >= THINNEST_TENSOR * step.bytes;
  const [totals, drawn] = [
    sample(tensors),
    new Set(tensors.slice(0, DRAWN_TENSORS).filter(isVisible)),
  ];
  const label = `${step.wasRefused ? "with the refused tensor" : "peak"} ${size(step.bytes)}`;

  let groups;
  const describe = (panel, index, range) => {
    const [first, last] = range ?? [index, index];
    const figure = (values) => (range ? change(values[last] - values[first]) : size(values[index]));
    const lead =
      moments[index] !== peak ? "At" : step.wasRefused ? "At the refusal," : "At the step's peak,";
    const when = range
      ? `From allocation ${whole(moments[first])} to ${whole(moments[last])}`
      : `${lead} allocation ${whole(moments[index])} of ${whole(end)}`;
    const isRefused = step.wasRefused && moments[last] === end;
    const gist = addReading(panel, when, figure(totals), isRefused ? "needed" : "live");
    for (const own of [...groups].reverse())
      addFigure(panel, own.fill, own.name, figure(own.values));
    listTensors(list, tensors, moments[index]);
    return gist;
  };
  const show = (by) => {
    groups = groupsOf(step, tensors, by, peak).map((own) => ({
      ...own,
      values: sample(own.tensors),
    }));
    const bands = groups.flatMap(({ name, fill, tensors: members }) => [
      { fill, title: name, values: sample(members.filter((own) => !drawn.has(own))) },
      ...members
        .filter((own) => drawn.has(own))
        .sort((a, b) => a.born - b.born)
        .map((own) => ({
          fill: own.bytes > step.bytes / 100 ? `${fill} edged` : fill,
          title: `${size(own.bytes)} ${nameOf(own)}, ${lifeOf(own)}`,
          values: moments.map((moment) =>
            own.born <= moment && moment <= own.last ? own.bytes : 0,
          ),
        })),
    ]);
    const marks = [{ index: moments.indexOf(peak), label }];
    chart.show({ xs, totals, bands, marks, ticks: countTicks, isStepped: true });
  };
  const ways = ["category", "layer", "line"].filter((by) => tensors.some((own) => own[by]));
  const tools = add(parent, "div", "tools");
  addChoice(
    tools,
    "Colours",
    ways.map((by) => `By ${by}`),
    0,
    (index) => show(ways[index]),
  );
  const chart = new Chart(parent, id, `Tensors of one step on ${step.space}`, tools, describe);
  add(
    chart.side,
    "p",
    "help",
    "Each large tensor is a band. The axis counts the step's allocations.",
  );
  const list = add(parent, "div");
  show(ways[0]);
}

function drawSteps({ steps }) {
  const holders = [...document.querySelectorAll(".step")];
  for (const step of steps) {
    const holder = holders.find((own) => own.dataset.space === step.space);
    if (holder) drawStep(holder.querySelector(".tensors"), step, `step ${step.space}`);
  }
}
