// A flame graph, with its callers at the top, that can be searched, zoomed and walked by keyboard.

const FRAME_PIXELS = 22;
const NARROWEST_FRAME = 0.002;
const KINDS = { user: "your code", python: "Python libraries", op: "op", native: "native code" };

/** The frames to draw when zoomed to `focus`: those above it in full, and those inside it. */
function layOut(focus) {
  const frames = [];
  for (let own = focus.parent; own; own = own.parent)
    frames.unshift({ node: own, start: 0, width: 1 });
  frames.forEach((own, depth) => (own.depth = depth));
  const pending = [{ node: focus, depth: frames.length, start: 0, width: 1 }];
  for (const frame of pending) {
    let start = frame.start;
    for (const node of [...frame.node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      const width = node.bytes / focus.bytes;
      if (width >= NARROWEST_FRAME) pending.push({ node, depth: frame.depth + 1, start, width });
      start += width;
    }
  }
  return [...frames, ...pending];
}

class Flame {
  constructor(section, data, search) {
    this.stacks = stacksOf(data.stacks);
    const spaces = [...new Set([...data.timelines, ...this.stacks].map((own) => own.space))];
    const weights = [
      [PEAK, "At the peak"],
      [GROWTH, "Gained"],
      [LIVE, data.ending],
      [ALLOCATED, "Allocated in all"],
    ];
    const wanted = { growing: GROWTH, leaked: LIVE }[data.verdict] ?? PEAK;
    const hasWanted = this.stacks.some((own) => own.space === spaces[0] && own.weights[wanted]);
    Object.assign(this, { data, search, zoom: new Zoom("stacks", () => this.draw()) });
    this.options = {
      space: spaces[0],
      weight: hasWanted ? wanted : PEAK,
      hidden: new Set(["python", "native"]),
      isInverted: false,
    };
    const set = (changes) => {
      Object.assign(this.options, changes);
      this.zoom.forget();
      this.build();
    };

    const tools = add(section, "div", "tools");
    addChoice(tools, "Space", spaces, 0, (index) => set({ space: spaces[index] }));
    const chosen = weights.findIndex(([own]) => own === this.options.weight);
    addChoice(
      tools,
      "Weight",
      weights.map((own) => own[1]),
      chosen,
      (index) => set({ weight: weights[index][0] }),
    );
    search.addBox(tools, "Search frames");
    this.meaning = add(section, "p");
    const legend = add(section, "div", "legend");
    for (const [kind, name] of Object.entries(KINDS)) {
      if (kind === "user" || kind === "op") {
        addKey(legend, kind, name);
        continue;
      }
      const toggle = (isOn) =>
        set({
          hidden: new Set([...this.options.hidden, kind].filter((own) => !isOn || own !== kind)),
        });
      addKey(addCheckbox(legend, "", !this.options.hidden.has(kind), toggle), kind, name);
    }
    addCheckbox(legend, "innermost first", false, (isInverted) => set({ isInverted }));
    this.matches = withAttributes(add(section, "p", "matches"), { role: "status" });
    this.graph = withAttributes(add(section, "div", "flame"), {
      role: "group",
      "aria-label": "Flame graph",
    });
    this.reading = add(section, "p", "reading");
    addHelp(
      section,
      "A frame is as wide as its bytes, with what it calls below it. Click or ",
      "Enter",
      " zooms, the arrow keys move, and ",
      "Esc",
      " or Back undoes. ",
      "/",
      " searches.",
    );
    this.listenToKeys();
    search.listen(() => this.build());
    this.build();
  }

  build() {
    const { stacks, options, search } = this;
    const isFound = (call) => search.words.length > 0 && search.matches(call.text);
    const { root, found } = treeOf(stacks, options, isFound);
    Object.assign(this, { root, isFound });
    this.meaning.textContent = this.explain();
    this.graph.classList.toggle("searched", found.frames > 0);
    this.matches.textContent = found.frames
      ? `${count(found.frames, "frame")} found, with ${size(found.bytes)} (${percent(found.bytes, root.bytes)}).`
      : this.explainNoMatch();
    this.draw();
  }

  explain() {
    const {
      options: { space, weight },
      data,
      root,
    } = this;
    const total = size(root.bytes);
    const sentences = [
      [
        `These stacks gained ${total} after warm-up. Each is measured alone, so a line's may not add up to its figure in the table of lines.`,
        `These stacks held ${total} at the ${space} peak.`,
        `${data.ending}: ${total}.`,
        `These stacks allocated ${total} over the whole run, whether or not they freed it.`,
      ][weight],
    ];
    if (data.processCount > 1) {
      sentences.push(
        `That adds up ${data.processCount} processes${weight === PEAK ? ", each at its own peak" : ""}.`,
      );
    }
    if (data.stacks.isPruned) sentences.push("The lightest frames are summed under their callers.");
    return sentences.join(" ");
  }

  explainNoMatch() {
    if (!this.search.words.length) return "";
    const elsewhere = this.stacks
      .filter((own) => own.calls.some(this.isFound))
      .map((own) => own.space);
    if (elsewhere.includes(this.options.space))
      return "No frame matches at this weight, but some do at another.";
    return elsewhere.length
      ? `No frame matches here, but some do in ${elsewhere[0]}.`
      : "No frame matches.";
  }

  draw() {
    const { graph, root } = this;
    const hadFocus = graph.contains(document.activeElement);
    const focus = nodeAt(root, this.zoom.view ?? []);
    this.frames = root.bytes ? layOut(focus) : [];
    graph.replaceChildren();
    graph.style.height = `${(most(this.frames.map((own) => own.depth)) + 1) * FRAME_PIXELS}px`;
    for (const frame of this.frames) {
      const { node, depth, start, width } = frame;
      const figure = `${size(node.bytes)} (${percent(node.bytes, root.bytes)})`;
      const button = add(graph, "button", node.call.kind, width > 0.02 ? node.call.name : "");
      if (width > 0.15) add(button, "small", "", size(node.bytes));
      Object.assign(button, { tabIndex: -1, title: `${node.call.name}: ${figure}` });
      button.setAttribute("aria-label", button.title);
      button.classList.toggle("found", this.isFound(node.call));
      button.style.top = `${depth * FRAME_PIXELS}px`;
      place(button, start, width);
      button.onclick = () => node !== focus && this.zoom.to(pathTo(node));
      button.onpointerenter = () => (this.reading.textContent = button.title);
      button.onfocus = () => this.choose(frame);
      frame.button = button;
    }
    this.choose(this.frames.find((own) => own.node === focus));
    if (hadFocus) this.chosen?.button.focus({ preventScroll: true });
  }

  /** Only one frame is a stop for Tab. */
  choose(frame) {
    if (this.chosen) this.chosen.button.tabIndex = -1;
    this.chosen = frame;
    if (frame) frame.button.tabIndex = 0;
    this.reading.textContent = frame?.button.title ?? "";
  }

  listenToKeys() {
    const go = (find) => () => void find(this.chosen)?.button.focus();
    const beside = (side) =>
      go((from) => {
        const row = this.frames.filter((own) => own.depth === from.depth);
        return row[row.indexOf(from) + side];
      });
    onKeys(this.graph, {
      ArrowUp: go((from) => this.frames.find((own) => own.node === from.node.parent)),
      ArrowDown: go((from) => this.frames.find((own) => own.node.parent === from.node)),
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      Home: go(() => this.frames[0]),
      Escape: () => this.zoom.undo(),
    });
  }
}
