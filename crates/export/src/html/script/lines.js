// The table of every line, to search and sort.

const FIRST_ROWS = 15;
const MORE_ROWS = 100;

function drawLines({ rows, rowCount, ending, verdict }, search) {
  if (!rows.length) return;
  const section = reveal("lines");
  const figures = {
    growth: "Gained after warm-up",
    atPeak: "Held at the space's peak",
    highest: "Its own highest",
    live: ending,
  };
  const headings = ["Line", "Space", ...Object.values(figures)];
  add(
    section,
    "p",
    "",
    "A line's own highest may have come at another moment than its space's peak. It is an upper bound where several stacks pass through the line. Imports and start-up are left out.",
  );
  search.addBox(add(section, "div", "tools"), "Search files, functions, ops and source");
  const table = addTable(section, headings);
  const footer = add(section, "div", "tools");
  const status = withAttributes(add(footer, "p"), { role: "status" });
  let room = FIRST_ROWS;
  const more = addButton(footer, "Show more", () => show((room += MORE_ROWS)));
  for (const row of rows) {
    row.where = row.space + (row.rank === null ? "" : `, rank ${row.rank}`);
    row.text = [row.where, row.line, row.path, row.source, ...row.ops].join(" ").toLowerCase();
  }

  const addLine = (row) => {
    const figure = (name) => (row.isEstimate && row[name] ? "~" : "") + size(row[name]);
    const cell = addRow(table.tBodies[0], headings, [
      "",
      row.where,
      ...Object.keys(figures).map(figure),
    ]).firstChild;
    addKey(
      cell,
      lineColours.get(row.space)?.get(row.line.replace(/ \(inferred\)$/, "")) ?? "blank",
      row.line,
    ).title = row.path;
    if (row.source) add(cell, "code", "source", row.source);
    const isSought = (op) => search.words.some((word) => op.toLowerCase().includes(word));
    const op = row.ops.find(isSought) ?? row.op;
    const others = row.ops.length > 1 ? ` and ${whole(row.ops.length - 1)} more` : "";
    if (op) add(cell, "small", "source", `op ${op}${others}`);
  };
  const show = () => {
    // A flame graph calls an op's frame "op" and its name.
    const found = rows.filter((own) =>
      search.matches(own.ops.length ? `op ${own.text}` : own.text),
    );
    table.tBodies[0].replaceChildren();
    found.slice(0, room).forEach(addLine);
    more.hidden = found.length <= room;
    const rest =
      rowCount > rows.length
        ? ` The page has ${whole(rows.length)} of ${whole(rowCount)}, and the CSV format all.`
        : "";
    status.textContent = found.length
      ? `Showing ${whole(Math.min(room, found.length))} of ${count(found.length, "line")}.${rest}`
      : `No line matches. The frames of libraries are only in the flame graph.${rest}`;
  };
  const heads = [...table.tHead.rows[0].cells].slice(2);
  const sortBy = (index) => {
    const name = Object.keys(figures)[index];
    rows.sort((a, b) => b[name] - a[name]);
    heads.forEach((own, at) => own.setAttribute("aria-sort", at === index ? "descending" : "none"));
    show();
  };
  heads.forEach((head, index) => {
    const name = head.firstChild.data;
    head.replaceChildren();
    addButton(head, name, () => sortBy(index));
  });
  search.listen(show);
  sortBy({ growing: 0, leaked: 3 }[verdict] ?? 1);
}
