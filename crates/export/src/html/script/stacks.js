// Turns the page's stacks into the tree that a flame graph shows.

/** In the order of a stack's weights. */
const [GROWTH, PEAK, LIVE, ALLOCATED] = [0, 1, 2, 3];

/** Each stack has its space, its calls with the outermost first, and its weights. */
function stacksOf({ calls, nodes }) {
  const named = calls.map(([name, kind], id) => ({ id, name, kind, text: name.toLowerCase() }));
  return nodes.flatMap((node) => {
    if (!node[2].some(Boolean)) return [];
    const path = [];
    for (let own = node; own; own = nodes[own[0]]) path.push(named[own[1]]);
    return [{ space: path.pop().name, calls: path.reverse(), weights: node[2] }];
  });
}

/** A frame of a hidden kind is still shown if the search finds it, or in a stack with none of the user's. */
function shownCalls(calls, { hidden, isInverted }, isFound) {
  const has = (kind) => calls.some((own) => own.kind === kind);
  const isBare = !has("user") && !calls.some((own) => own.name === START_UP);
  const only = isBare && (has("python") ? "python" : "native");
  const shown = calls.filter((own) => !hidden.has(own.kind) || own.kind === only || isFound(own));
  return isInverted ? shown.reverse() : shown;
}

/** Returns the root, and the bytes and number of the stacks' frames that the search finds. */
function treeOf(stacks, options, isFound) {
  const node = (call, parent) => ({ call, parent, bytes: 0, children: new Map() });
  const root = node({ id: -1, name: options.space, kind: "heading", text: "" }, null);
  const found = { bytes: 0, frames: 0 };
  for (const { space, calls, weights } of stacks) {
    const bytes = weights[options.weight];
    if (space !== options.space || !bytes) continue;
    let own = root;
    root.bytes += bytes;
    for (const call of shownCalls(calls, options, isFound)) {
      if (!own.children.has(call.id)) {
        own.children.set(call.id, node(call, own));
        if (isFound(call)) found.frames++;
      }
      own = own.children.get(call.id);
      own.bytes += bytes;
    }
    if (calls.some(isFound)) found.bytes += bytes;
  }
  return { root, found };
}

function pathTo(node) {
  const path = [];
  for (let own = node; own.parent; own = own.parent) path.push(own.call.id);
  return path.reverse();
}

/** Follows a path as far as it leads, since a search may have changed the tree. */
function nodeAt(root, path) {
  let node = root;
  for (const id of path) node = node.children.get(id) ?? node;
  return node;
}
