// Each space's live bytes through the run, stacked by the line that allocated them.

const DASHES = ["solid", "dotted", "dashed", "long"];
/** A level that is further above the peak than this would flatten the chart, so it starts hidden. */
const LEVEL_REACH = 3;
/** A line gets a colour if it has a finding, or held this share of the peak. */
const TELLING_SHARE = 0.005;
const CHANGED_LINES = 8;
const QUOTED_LINES = 3;
const START_UP = "imports and start-up";
const OCCASIONS = { peak: "At the peak", failure: "At the failure", saved: "When last saved" };

/** For each space, the first lines to be given a colour, which they keep in all of its charts. */
const lineColours = new Map();

/** Colours for as many of `lines` as there are colours. */
function coloursOf(space, lines) {
  if (!lineColours.has(space)) lineColours.set(space, new Map());
  const [shared, chosen] = [lineColours.get(space), lines.slice(0, COLOURS.length)];
  for (const line of chosen) {
    if (!shared.has(line) && shared.size < COLOURS.length) shared.set(line, COLOURS[shared.size]);
  }
  const spare = COLOURS.filter((colour) => !chosen.some((line) => shared.get(line) === colour));
  return new Map(chosen.map((line) => [line, shared.get(line) ?? spare.pop()]));
}

/** The lines that have a colour, and then all the rest as two bands. They add up to the live bytes. */
function bandsOf({ space, readings, bands, startUp }) {
  const peak = most(readings.map((own) => own.live));
  const telling = bands.filter((own, index) => !index || most(own.values) >= TELLING_SHARE * peak);
  const colours = coloursOf(
    space,
    telling.map((own) => own.name),
  );
  const named = bands.filter((own) => colours.has(own.name));
  const rest = readings.map(({ live }, index) => {
    return Math.max(live - startUp[index] - sum(named.map((own) => own.values[index])), 0);
  });
  return [
    ...named.map((own) => ({ ...own, fill: colours.get(own.name) })),
    { name: "other lines", fill: "other", values: rest },
    { name: START_UP, fill: "start-up", values: startUp },
  ].filter((own) => most(own.values) > 0);
}

/** The steps, if they are a small part of the run's time, or else all from the space's first use. */
function homeOf(readings, marks) {
  const end = readings.length - 1;
  const share = (first, last) =>
    (readings[last].seconds - readings[first].seconds) /
    (readings[end].seconds - readings[0].seconds);
  const before = (test) => Math.max(readings.findIndex(test) - 1, 0);
  const marked = marks.map((own) => own.index);
  const lastStep = readings.findIndex((own) => own.step === readings[end].step);
  const first = Math.min(
    before((own) => own.step > 1),
    ...marked.map((own) => Math.max(own - 1, 0)),
  );
  const last = Math.max(lastStep, ...marked);
  if (readings[end].step > 2 && last - first >= 8 && share(first, last) < 0.4) return [first, last];
  const used = before((own) => own.live > 0 || own.high > 0);
  return [share(0, used) > 0.2 && used < end ? used : 0, end];
}

/** A mark at each reading by which a count had gone up. */
function rulerOf(readings, counted) {
  const marks = readings.flatMap((own, index) => {
    const hasRisen = own[counted] > (readings[index - 1]?.[counted] ?? 0);
    return hasRisen ? [{ index, label: `${counted} ${whole(own[counted])}` }] : [];
  });
  return { marks, hasLines: counted === "epoch" };
}

function marksOf({ readings, isEstimate }) {
  const marked = (wanted) =>
    readings.flatMap((own, index) => (own.occasion === wanted ? [index] : []));
  const at = (index) => `at ${clock(readings[index].seconds)}`;
  const figure = (index) => (isEstimate ? "~" : "") + size(readings[index].live);
  return [
    ...marked("peak").map((index) => ({ index, label: `peak ${figure(index)} ${at(index)}` })),
    ...marked("failure").map((index) => ({
      index,
      label: `out of memory ${at(index)}`,
      isAlarm: true,
    })),
  ];
}

function momentOf({ occasion, seconds, step, epoch }, hasEpochs) {
  if (occasion === "exit") return "after exit";
  const parts = [
    clock(seconds),
    step && `step ${whole(step)}`,
    hasEpochs && epoch && `epoch ${epoch}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function describeReading(panel, timeline, bands, index) {
  const reading = timeline.readings[index];
  const moment = momentOf(reading, timeline.hasEpochs);
  const lead = OCCASIONS[reading.occasion];
  const when = lead
    ? `${lead}, ${moment}`
    : reading.occasion === "exit"
      ? "After exit"
      : `At ${moment}`;
  const gist = addReading(
    panel,
    when,
    (timeline.isEstimate ? "~" : "") + size(reading.live),
    "live",
  );
  bands.forEach(({ fill, name, source, values }, rank) => {
    addFigure(panel, fill, name, size(values[index]), source ?? name);
    if (source && rank < QUOTED_LINES) add(panel, "code", "source", source);
  });
  const others = add(panel, "div", "levels");
  const levels = [["highest since the last reading", reading.high]];
  levels.push(...timeline.levels.map(([name, values]) => [name, values[index]]));
  for (const [name, bytes] of levels) if (bytes !== null) addFigure(others, "", name, size(bytes));
  return gist;
}

function describeChange(panel, timeline, drawn, [first, last]) {
  const { readings, bands, startUp, levels, isEstimate } = timeline;
  const gain = (values) => values[last] - values[first];
  const total = gain(readings.map((own) => own.live));
  const steps = readings[last].step - readings[first].step;
  const [from, to] = [first, last].map((index) =>
    momentOf(readings[index]).replace(/, (.*)/, " ($1)"),
  );
  const when = `From ${from} to ${to}`;
  const rate = steps > 1 && total ? `, ${change(total / steps)} a step` : "";
  const gist = addReading(
    panel,
    when,
    change(total),
    `live${isEstimate ? " (estimate)" : ""}${rate}`,
  );
  const lines = [...bands, { name: START_UP, values: startUp }]
    .map((own) => ({ ...own, bytes: gain(own.values) }))
    .filter((own) => own.bytes)
    .sort((a, b) => Math.abs(b.bytes) - Math.abs(a.bytes))
    .slice(0, CHANGED_LINES)
    .sort((a, b) => b.bytes - a.bytes);
  for (const { name, source, bytes } of lines) {
    addFigure(panel, drawn.find((own) => own.name === name)?.fill ?? "other", name, change(bytes));
    if (source && name === lines[0].name) add(panel, "code", "source", source);
  }
  const rest = total - sum(lines.map((own) => own.bytes));
  if (rest) addFigure(panel, "other", "other lines", change(rest));
  if (!lines.length && !rest)
    add(panel, "p", "", "Each line held as much at the end as at the start.");
  const others = add(panel, "div", "levels");
  for (const [name, values] of levels) {
    if (values[first] !== null && values[last] !== null)
      addFigure(others, "", name, change(gain(values)));
  }
  return gist;
}

function drawTimeline(parent, timeline, id) {
  const { readings, title } = timeline;
  const [bands, marks] = [bandsOf(timeline), marksOf(timeline)];
  const totals = readings.map((own) => own.live);
  const isNear = (bytes) => bytes <= LEVEL_REACH * most(totals);
  timeline.hasEpochs = readings.at(-1).epoch > 1;
  const levels = timeline.levels.map(([name, values], index) => {
    // The first is what was reserved.
    const isOn = timeline.blamedLevels.includes(name) || (index === 0 && isNear(most(values)));
    return { name, values, dash: DASHES[index % DASHES.length], isOn };
  });
  const limits = timeline.limits.map(([name, bytes], index) => {
    return { name, bytes, dash: DASHES.at(-1 - (index % 3)), isOn: isNear(bytes) };
  });
  const rulers = [rulerOf(readings, "step"), timeline.hasEpochs && rulerOf(readings, "epoch")];
  let [axis, hasHighs] = ["seconds", true];

  const tools = add(parent, "div", "tools");
  addChoice(tools, "Axis", ["By time", "By allocations"], 0, (index) => {
    axis = index ? "allocations" : "seconds";
    show();
  });
  const chart = new Chart(parent, id, `Live memory of ${title}`, tools, (panel, index, range) =>
    range
      ? describeChange(panel, timeline, bands, range)
      : describeReading(panel, timeline, bands, index),
  );
  const show = () =>
    chart.show({
      xs: readings.map((own) => own[axis]),
      ticks: axis === "seconds" ? timeTicks : countTicks,
      bands: bands.map((own) => ({ ...own, title: own.name })).reverse(),
      highs: hasHighs ? readings.map((own) => own.high) : [],
      levels: levels.filter((own) => own.isOn),
      limits: limits.filter((own) => own.isOn),
      rulers: rulers.filter((own) => own && own.marks.length),
      home: homeOf(readings, marks),
      totals,
      marks,
    });

  const legend = add(chart.side, "div", "legend");
  const addToggle = (text, isOn, set) => {
    const label = addCheckbox(legend, text, isOn, (checked) => {
      set(checked);
      show();
    });
    const sample = addShape(label, "svg", { width: 26, height: 12 });
    label.firstChild.after(sample);
    return sample;
  };
  const swatch = addToggle("highest between readings", true, (checked) => (hasHighs = checked));
  addShape(swatch, "path", { class: "highs", d: "M1 1H25V11H1Z" });
  for (const own of [...levels, ...limits]) {
    const [text, kind] = own.values ? [own.name, ""] : [`${own.name} ${size(own.bytes)}`, "limit"];
    const sample = addToggle(text, own.isOn, (checked) => (own.isOn = checked));
    addShape(sample, "path", { class: `level ${kind} ${own.dash}`, d: "M0 6H26" });
  }
  addChartHelp(parent);
  show();
}

/** A space's chart is drawn when it is first chosen. */
function drawTimelines({ timelines, timelineCount }) {
  if (!timelines.length) return;
  const section = reveal("timeline");
  const choose = (chosen) => {
    holders.forEach((own, index) => (own.hidden = index !== chosen));
    if (!holders[chosen].firstChild)
      drawTimeline(holders[chosen], timelines[chosen], `timeline ${chosen}`);
  };
  addChoice(
    add(section, "div", "tabs"),
    "Space",
    timelines.map((own) => own.title),
    0,
    choose,
  );
  const holders = timelines.map(() => add(section, "div"));
  if (timelineCount > timelines.length) {
    add(
      section,
      "p",
      "",
      `These are ${timelines.length} of ${timelineCount}. The Perfetto format has all.`,
    );
  }
  choose(0);
}
