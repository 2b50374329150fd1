// The slabs or the pool when a request failed, as blocks and holes in the order of their addresses.

const MAP_STRIPS = 4;

function describeStretch({ bytes, free, line }) {
  if (line === null) return `A hole of ${size(bytes)}`;
  const rest = free ? `, among ${size(free)} of small holes` : "";
  return `${size(bytes - free)} from ${line}${rest}`;
}

function explainHoles(request, free, largest) {
  if (request > free) return `The request for ${size(request)} was more than all that was free.`;
  if (request <= largest) return `The request was for ${size(request)}.`;
  return `There was room for the ${size(request)} that was asked for, but not in one piece: blocks that were still in use lay between the holes.`;
}

/** Returns the elements of each stretch, which has two if it runs on into the next strip. */
function drawStrips(map, stretches, colours) {
  const stripBytes = sum(stretches.map((own) => own.bytes)) / MAP_STRIPS;
  const strips = Array.from({ length: MAP_STRIPS }, () => add(map, "div", "strip"));
  let start = 0;
  return stretches.map(({ bytes, free, line, startsSlab }) => {
    const [from, to] = [start / stripBytes, (start += bytes) / stripBytes];
    return strips.flatMap((strip, row) => {
      const [left, right] = [Math.max(from - row, 0), Math.min(to - row, 1)];
      if (right <= left) return [];
      const piece = add(strip, "div", "hole");
      piece.classList.toggle("slab", startsSlab && from >= row && from > 0);
      place(piece, left, right - left);
      if (line === null) return [piece];
      piece.classList.replace("hole", "block");
      add(piece, "i", colours.get(line) ?? "other").style.height = `${100 * (1 - free / bytes)}%`;
      return [piece];
    });
  });
}

function drawMap({ space, kind, request, largestHole, stretches }) {
  const section = reveal("holes");
  const [all, free] = ["bytes", "free"].map((name) => sum(stretches.map((own) => own[name])));
  const largest = largestHole ?? most(stretches.map((own) => (own.line === null ? own.free : 0)));
  add(section, "h3", "", `${space} ${kind}: ${size(free)} of ${size(all)} was free`);
  add(section, "p", "", explainHoles(request, free, largest));

  const lengths = add(section, "div", "lengths");
  const compared = [
    ["The request", request, "request"],
    ["The largest hole", largest, "hole"],
    ["All holes", free, "hole"],
  ];
  for (const [name, bytes, fill] of compared) {
    add(lengths, "span", "", name);
    add(lengths, "b", "", size(bytes));
    add(add(lengths, "div"), "i", fill).style.width =
      `${(100 * bytes) / Math.max(request, free, 1)}%`;
  }

  const held = new Map();
  for (const own of stretches.filter(({ line }) => line !== null)) {
    held.set(own.line, (held.get(own.line) ?? 0) + own.bytes - own.free);
  }
  const lines = [...held.keys()].sort((a, b) => held.get(b) - held.get(a));
  const colours = coloursOf(space, lines);
  const map = withAttributes(add(section, "div", "map"), {
    tabindex: 0,
    role: "slider",
    "aria-label": `Blocks and holes of ${space}`,
    "aria-valuemin": 0,
    "aria-valuemax": stretches.length - 1,
  });
  const pieces = drawStrips(map, stretches, colours);
  const legend = add(section, "div", "legend");
  addKey(legend, "hole", "hole");
  for (const line of lines.filter((own) => colours.has(own)))
    addKey(legend, colours.get(line), line);
  if (lines.some((own) => !colours.has(own))) addKey(legend, "other", "other lines");
  const reading = add(section, "p", "reading");

  let chosen = 0;
  const choose = (index) => {
    pieces[chosen].forEach((own) => own.classList.remove("chosen"));
    chosen = clamp(index, 0, stretches.length - 1);
    pieces[chosen].forEach((own) => own.classList.add("chosen"));
    reading.textContent = describeStretch(stretches[chosen]);
    withAttributes(map, { "aria-valuenow": chosen, "aria-valuetext": reading.textContent });
  };
  pieces.forEach((own, index) =>
    own.forEach((piece) => (piece.onpointerenter = () => choose(index))),
  );
  const by = (stride) => () => choose(chosen + stride);
  onKeys(map, { ArrowLeft: by(-1), ArrowRight: by(1), Home: by(-Infinity), End: by(Infinity) });
  choose(stretches.findIndex((own) => own.line === null && own.free === largest));
  addHelp(
    section,
    "Addresses run along each strip and on into the next. ",
    "←",
    " ",
    "→",
    " move from block to hole.",
  );
}
