// Makes elements. Text is only ever set as text.

const COLOURS = ["c0", "c1", "c2", "c3", "c4", "c5", "c6"];

function add(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  if (className) element.className = className;
  element.textContent = text;
  return element;
}

function addShape(parent, tag, attributes = {}, text = "") {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  shape.textContent = text;
  return withAttributes(shape, attributes);
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** An entry of a legend. `fill` is the class that colours what it stands for. */
function addKey(parent, fill, text) {
  const key = add(parent, "span", "key");
  add(key, "i", fill);
  add(key, "span", "", text);
  return key;
}

function addButton(parent, text, onclick) {
  return Object.assign(add(parent, "button", "", text), { onclick });
}

function addCheckbox(parent, text, checked, onchange) {
  const label = add(parent, "label", "check");
  const box = Object.assign(add(label, "input"), { type: "checkbox", checked });
  box.onchange = () => onchange(box.checked);
  add(label, "span", "", text);
  return label;
}

/** Buttons of which one is pressed. `onchange` gets its index. */
function addChoice(parent, label, names, chosen, onchange) {
  const group = withAttributes(add(parent, "div", "choice"), {
    role: "group",
    "aria-label": label,
  });
  const press = (pressed) => {
    [...group.children].forEach((own, index) =>
      own.setAttribute("aria-pressed", index === pressed),
    );
  };
  names.forEach((name, index) => {
    addButton(group, name, () => {
      press(index);
      onchange(index);
    });
  });
  press(chosen);
}

/** A line of help, in which each odd piece is a key. */
function addHelp(parent, ...pieces) {
  const help = add(parent, "p", "help");
  pieces.forEach((piece, index) => (index % 2 ? add(help, "kbd", "", piece) : help.append(piece)));
}

/** Gives the keys in `actions` to an element, unless the browser has a use for them. */
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey || !Object.hasOwn(actions, event.key))
      return;
    if (actions[event.key](event) === false) return;
    event.preventDefault();
    event.stopPropagation();
  });
}

function place(element, start, width) {
  Object.assign(element.style, { left: `${100 * start}%`, width: `${100 * width}%` });
}

/** Shows one of the page's sections, and returns it. */
function reveal(id) {
  return Object.assign(document.getElementById(id), { hidden: false });
}

function addTable(parent, headings) {
  const table = add(parent, "table", "rows");
  const head = add(add(table, "thead"), "tr");
  for (const heading of headings) add(head, "th", "", heading);
  add(table, "tbody");
  return table;
}

/** Each cell names its column, for a screen too narrow for the headings. */
function addRow(body, headings, texts) {
  const row = add(body, "tr");
  texts.forEach((text, index) => (add(row, "td", "", text).dataset.name = headings[index]));
  return row;
}
