// A plot that can be read, selected and zoomed, with the pointer or the keyboard.

const SNAP_PIXELS = 8;
const DRAG_PIXELS = 4;

class Chart {
  /**
   * `describe` fills a panel for the point at the cursor, or for a range that is selected, and returns
   * the gist for a screen reader. The model's `home` is the range that is shown at first.
   */
  constructor(parent, id, label, tools, describe) {
    Object.assign(this, { describe, anchor: null, zoom: new Zoom(id, () => this.onZoom()) });
    const buttons = add(tools, "div", "zooms");
    this.zoomIn = addButton(buttons, "Zoom in", () => this.closeIn());
    this.undo = addButton(buttons, "Undo zoom", () => this.zoom.undo());
    this.showAll = addButton(buttons, "Show all", () => this.zoom.to([0, this.end]));
    const body = add(parent, "div", "chart");
    this.side = add(body, "div");
    this.frame = withAttributes(add(this.side, "div", "plot"), {
      tabindex: 0,
      role: "slider",
      "aria-label": label,
      "aria-valuemin": 0,
    });
    this.svg = addShape(this.frame, "svg", { "aria-hidden": true });
    this.overview = addShape(add(this.side, "div", "overview"), "svg", { "aria-hidden": true });
    this.panel = add(body, "div", "panel");
    this.listenToPointer();
    this.listenToKeys();
    const redraw = () => this.frame.clientWidth !== this.width && this.draw();
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(this.frame);
  }

  get end() {
    return this.model.xs.length - 1;
  }

  get view() {
    const view = this.zoom.view ?? this.model.home ?? [0, this.end];
    return view.map((index) => clamp(index, 0, this.end));
  }

  get range() {
    const { anchor, cursor } = this;
    return anchor === null || anchor === cursor ? null : [anchor, cursor].sort((a, b) => a - b);
  }

  show(model) {
    this.model = model;
    this.cursor ??= model.marks[0]?.index ?? this.end;
    this.draw();
  }

  onZoom() {
    this.anchor = null;
    this.cursor = clamp(this.cursor, ...this.view);
    this.draw();
  }

  draw() {
    this.width = this.frame.clientWidth;
    if (!this.width) return;
    this.scale = plot(this.svg, this.model, this.view, this.width);
    plotOverview(this.overview, this.model, this.view, this.width);
    const [first, last] = this.view;
    // They stay focusable, so that pressing one does not lose the keyboard's place.
    this.undo.setAttribute("aria-disabled", !this.zoom.view);
    this.showAll.setAttribute("aria-disabled", first === 0 && last === this.end);
    this.zoomIn.setAttribute("aria-disabled", last - first < 2);
    this.drawCursor();
  }

  drawCursor() {
    const {
      cursor,
      range,
      scale: { x, y, top, bottom, overlay },
    } = this;
    overlay.replaceChildren();
    if (range) {
      const [from, to] = range.map(x);
      const box = { x: from, y: top, width: Math.max(to - from, 1), height: bottom - top };
      addShape(overlay, "rect", { class: "window", ...box });
    }
    const level = y(this.model.totals[cursor]);
    addShape(overlay, "path", { class: "cursor", d: `M${x(cursor)} ${top}V${bottom}` });
    addShape(overlay, "circle", { class: "point", cx: x(cursor), cy: level, r: 3 });
    this.panel.replaceChildren();
    withAttributes(this.frame, {
      "aria-valuetext": this.describe(this.panel, cursor, range),
      "aria-valuenow": cursor,
      "aria-valuemax": this.end,
    });
  }

  /**
   * A mark that is near, or else the nearer end of the stretch that the pointer is over. Many points
   * may share a pixel, and only the outermost of them belongs to that stretch.
   */
  pointAt({ clientX }, snaps = true) {
    const { x, first, last } = this.scale;
    const at = clientX - this.svg.getBoundingClientRect().left;
    const distance = (index) => Math.abs(x(index) - at);
    const marked = this.model.marks.map((own) => own.index);
    const near = marked.filter(
      (own) => own >= first && own <= last && distance(own) <= SNAP_PIXELS,
    );
    if (snaps && near.length) return near.sort((a, b) => distance(a) - distance(b))[0];
    const after = indices(first, last).find((index) => x(index) > at);
    if (after === undefined || after === first) return after ?? last;
    return this.model.isStepped || distance(after - 1) <= distance(after) ? after - 1 : after;
  }

  moveTo(index, extendsRange) {
    this.anchor = extendsRange ? (this.anchor ?? this.cursor) : null;
    this.cursor = clamp(index, ...this.view);
    this.drawCursor();
  }

  /** To the selection, or else to half as many points around the cursor. */
  closeIn() {
    const [first, last] = this.view;
    const span = Math.max(Math.floor((last - first) / 2), 1);
    const start = clamp(this.cursor - Math.ceil(span / 2), first, last - span);
    const view = this.range ?? [start, start + span];
    if (last > first && view[1] - view[0] < last - first) this.zoom.to(view);
  }

  listenToPointer() {
    let press = null;
    this.frame.onpointerdown = (event) => {
      if (event.button !== 0) return;
      press = { clientX: event.clientX };
      this.frame.setPointerCapture(event.pointerId);
      this.moveTo(this.pointAt(event), false);
    };
    this.frame.onpointermove = (event) => {
      if (
        press &&
        (this.anchor !== null || Math.abs(event.clientX - press.clientX) > DRAG_PIXELS)
      ) {
        this.anchor = this.pointAt(press, false);
        this.moveTo(this.pointAt(event, false), true);
      } else if (!this.range && this.pointAt(event) !== this.cursor) {
        this.moveTo(this.pointAt(event), false);
      }
    };
    this.frame.onpointerup = this.frame.onpointercancel = () => (press = null);
    this.frame.ondblclick = () => this.closeIn();
  }

  listenToKeys() {
    const by = (points) => (event) => this.moveTo(this.cursor + points, event.shiftKey);
    const toMark = () => {
      const marked = this.model.marks.map((own) => own.index);
      const next = marked[(marked.indexOf(this.cursor) + 1) % marked.length];
      if (next === undefined) return;
      if (next !== clamp(next, ...this.view)) this.zoom.to([0, this.end]);
      this.moveTo(next, false);
    };
    onKeys(this.frame, {
      ArrowLeft: by(-1),
      ArrowRight: by(1),
      PageUp: by(-10),
      PageDown: by(10),
      Home: by(-Infinity),
      End: by(Infinity),
      p: toMark,
      P: toMark,
      Enter: () => this.closeIn(),
      Escape: () => (this.range ? this.moveTo(this.cursor, false) : this.zoom.undo()),
    });
  }
}

function addChartHelp(parent) {
  addHelp(
    parent,
    "Drag across the chart to see what grew, and then zoom in. ",
    "←",
    " ",
    "→",
    " move, ",
    "Shift",
    " selects, ",
    "Enter",
    " zooms, ",
    "Esc",
    " undoes, and ",
    "P",
    " goes to the peak.",
  );
}

/** The head of a chart's panel. Returns its words. */
function addReading(panel, when, figure, meaning) {
  add(panel, "h4", "", when);
  const total = add(panel, "p", "total");
  add(total, "b", "", figure);
  total.append(` ${meaning}`);
  return `${when}: ${figure} ${meaning}`;
}

/** A row of a chart's panel. Without a `fill` it has no swatch. */
function addFigure(panel, fill, name, figure, title = name) {
  const row = Object.assign(add(panel, "div", "figure"), { title });
  if (fill) addKey(row, fill, name);
  else add(row, "span", "", name);
  add(row, "b", "", figure);
}
