// Each chart's zooms, kept in the browser's history so that Back undoes the last, as Escape does.

/** For each chart's id, the views that it has been zoomed to, the current one last. */
let zooms = {};
const redraws = new Map();
/** The charts in the order in which they were zoomed. */
const zoomed = () => Object.keys(zooms).filter((id) => zooms[id].length);

function remember(method) {
  try {
    history[method](zooms, "");
  } catch {
    // A sandboxed frame has no history, and Escape still works there.
  }
}

class Zoom {
  constructor(id, redraw) {
    this.id = id;
    redraws.set(id, redraw);
  }

  get views() {
    return zooms[this.id] ?? [];
  }

  /** Undefined if it is not zoomed. */
  get view() {
    return this.views.at(-1);
  }

  to(view) {
    if (JSON.stringify(view) !== JSON.stringify(this.view))
      setViews(this.id, [...this.views, view]);
  }

  /** Returns whether there was a zoom to undo. */
  undo() {
    return this.views.length > 0 && setViews(this.id, this.views.slice(0, -1));
  }

  /** For when the views no longer mean what they did. */
  forget() {
    zooms = { ...zooms, [this.id]: [] };
    remember("replaceState");
  }
}

function setViews(id, views) {
  const { [id]: _, ...others } = zooms;
  zooms = { ...others, [id]: views };
  remember("pushState");
  redraws.get(id)();
  return true;
}

function followHistory() {
  remember("replaceState");
  addEventListener("popstate", ({ state }) => {
    // A link to a section makes an entry that has no state.
    if (!state) return remember("replaceState");
    const before = zooms;
    zooms = state;
    for (const [id, redraw] of redraws) {
      if (JSON.stringify(before[id] ?? []) !== JSON.stringify(zooms[id] ?? [])) redraw();
    }
  });
  onKeys(document, {
    Escape: ({ target }) => {
      const id = zoomed().at(-1);
      return (
        Boolean(id) &&
        !(target.type === "search" && target.value) &&
        setViews(id, zooms[id].slice(0, -1))
      );
    },
  });
}
