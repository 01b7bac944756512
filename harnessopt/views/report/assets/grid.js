// The task-by-candidate grid. Only one page of its rows is ever in the document.
const PAGE = 15;
const FILTERS = {
  all: ["All tasks", () => true],
  better: ["Better than at the start", (start, final) => start >= 0 && final > start],
  worse: ["Worse than at the start", (start, final) => final >= 0 && final < start],
  failing: ["Not passed at the end", (start, final) => final >= 0 && final < 100],
};
const FITTING = 12; // with more columns, the grid opens on the kept edits
// `row` and `column` are places in the data; `rows` and `columns` are those that pass the filters.
const grid = { data: null, rows: [], columns: [], row: 0, column: 0, sides: null };
const wanted = { filter: "all", split: "", edits: "" };

function passes(filter, row) {
  const { scores, final } = grid.data;
  return FILTERS[filter][1](scores[0][row], scores[final][row]);
}

function drawTally() {
  const { tasks, scores, final } = grid.data;
  const both = [...tasks.keys()].filter((row) => scores[0][row] >= 0 && scores[final][row] >= 0);
  const [better, worse] = ["better", "worse"].map((f) => both.filter((n) => passes(f, n)).length);
  byId("tally").textContent = !tasks.length
    ? "No task has been run."
    : (final && both.length
        ? `Of the ${whole(both.length)} tasks that both the start and the final harness ran, ` +
          `${whole(better)} got better, ${whole(worse)} got worse and ` +
          `${whole(both.length - better - worse)} stayed the same. `
        : "") + "An edit runs only as many tasks as its verdict needs.";
}

function applyFilters() {
  const { tasks } = grid.data;
  const sought = byId("find").value.trim().toLowerCase();
  const found = [...tasks.keys()].filter((row) => {
    const { id, text, split } = tasks[row];
    return ["", split].includes(wanted.split) && `${id} ${text}`.toLowerCase().includes(sought);
  });
  const counted = Object.entries(FILTERS).map(([name, [label]]) => {
    return [name, `${label} (${whole(found.filter((row) => passes(name, row)).length)})`];
  });
  offer(byId("filter"), counted, wanted.filter);
  const splits = [...new Set(tasks.map((task) => task.split))].map((name) => [name, name]);
  offer(byId("split"), [["", "all"], ...splits], wanted.split);
  grid.rows = found.filter((row) => passes(wanted.filter, row));
  if (!grid.rows.includes(grid.row)) grid.row = grid.rows[0] ?? 0;

  const all = [...grid.data.columns.keys()];
  const sets = { all, kept: all.filter((n) => !n || grid.data.columns[n].kept) };
  const edits = wanted.edits || (all.length > FITTING && sets.kept.length > 1 ? "kept" : "all");
  const sized = Object.entries(sets).map(([name, set]) => [name, `${name} (${set.length - 1})`]);
  offer(byId("edits"), sized, edits);
  grid.columns = sets[edits];
  if (!grid.columns.includes(grid.column)) grid.column = grid.data.final;
}

function drawRow(row, place) {
  const { tasks, scores } = grid.data;
  const { id, text, split } = tasks[row];
  const cells = grid.columns.map((column) => {
    const chosen = row === grid.row && column === grid.column;
    const percent = scores[column][row];
    const attributes = {
      "data-column": column,
      "aria-label": outcome(percent)[2],
      "aria-selected": chosen,
      tabindex: chosen ? 0 : -1,
    };
    return element("td", attributes, sign(percent));
  });
  const preview = element("span", { class: "muted" }, text);
  return element(
    "tr",
    { "data-row": row, "aria-rowindex": place + 2, class: row === grid.row ? "chosen" : "" },
    element("th", { scope: "row", title: `${id} ${text}` }, `${id} `, preview),
    element("td", { class: "split" }, split),
    ...cells,
  );
}

function drawGrid() {
  const { data, rows } = grid;
  const table = byId("grid");
  const focused = table.contains(document.activeElement);
  const first = Math.floor(Math.max(rows.indexOf(grid.row), 0) / PAGE) * PAGE;
  const shown = rows.slice(first, first + PAGE);
  const heads = grid.columns.map((n) => {
    const { id, kept } = data.columns[n];
    const attributes = { scope: "col", class: kept ? "kept" : "", "aria-label": columnName(data, n) };
    return element("th", attributes, id + (kept ? " ●" : ""));
  });
  const leading = ["task", "split"].map((name) => element("th", { scope: "col", class: name }, name));
  const body = element("tbody", {}, ...shown.map((row, n) => drawRow(row, first + n)));
  const head = element("thead", {}, element("tr", { "aria-rowindex": 1 }, ...leading, ...heads));
  table.setAttribute("aria-rowcount", rows.length + 1);
  if (!(table.tBodies[0]?.isEqualNode(body) && table.tHead.isEqualNode(head))) {
    table.replaceChildren(head, body);
    if (focused) chosenCell()?.focus({ preventScroll: true });
  }
  const place = rows.length
    ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(rows.length)}`
    : "No task matches.";
  if (byId("place").textContent !== place) byId("place").textContent = place;
  byId("previous").setAttribute("aria-disabled", first === 0);
  byId("next").setAttribute("aria-disabled", first + PAGE >= rows.length);
  byId("comparison").hidden = !rows.length;
  if (rows.length) drawTraces(data, grid.row, sidesShown());
}

const chosenCell = () => byId("grid").querySelector('[aria-selected="true"]');
const sidesShown = () => grid.sides ?? { before: 0, after: grid.data.final };
const within = (number, size) => Math.min(Math.max(number, 0), size - 1);

// The start has nothing before it, so it is shown beside the final harness.
function choose(place, across) {
  grid.row = grid.rows[within(place, grid.rows.length)] ?? 0;
  if (across !== undefined) {
    grid.column = grid.columns[within(across, grid.columns.length)];
    const before = grid.data.columns[grid.column].base;
    grid.sides = grid.column ? { before, after: grid.column } : null;
  }
  drawGrid();
}

function onKey(event) {
  const place = grid.rows.indexOf(grid.row);
  const across = grid.columns.indexOf(grid.column);
  const move = {
    ArrowUp: [place - 1],
    ArrowDown: [place + 1],
    ArrowLeft: [place, across - 1],
    ArrowRight: [place, across + 1],
    PageUp: [place - PAGE],
    PageDown: [place + PAGE],
    Home: [event.ctrlKey ? 0 : place, 0],
    End: [event.ctrlKey ? Infinity : place, Infinity],
  }[event.key];
  if (event.altKey || event.metaKey || !(move || event.key === "Enter")) return;
  event.preventDefault();
  if (!move) return byId("compared").focus();
  choose(...move);
  chosenCell().scrollIntoView({ block: "nearest", inline: "nearest" });
}

function listen() {
  const on = (id, kind, act) => byId(id).addEventListener(kind, act);
  on("grid", "keydown", onKey);
  on("grid", "click", ({ target }) => {
    const row = target.closest("[data-row]")?.dataset.row;
    if (row === undefined) return;
    const column = target.closest("td")?.dataset.column ?? 0;
    choose(grid.rows.indexOf(Number(row)), grid.columns.indexOf(Number(column)));
    chosenCell().focus({ preventScroll: true });
  });
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    on(id, "click", () => {
      const page = Math.floor(grid.rows.indexOf(grid.row) / PAGE) + step;
      if (byId(id).getAttribute("aria-disabled") === "false") choose(page * PAGE);
    });
  }
  for (const id of ["filter", "split", "edits", "find"]) {
    on(id, "input", () => {
      if (id in wanted) wanted[id] = byId(id).value;
      applyFilters();
      drawGrid();
    });
  }
  for (const side of ["before", "after"]) {
    on(side, "input", () => {
      grid.sides = { ...sidesShown(), [side]: Number(byId(side).value) };
      drawGrid();
    });
  }
}

// New data keeps the reader's task and harnesses. Only a new run can take those away.
function showGrid(data) {
  const old = grid.data;
  grid.data = data;
  if (!data) return;
  if (!old) listen();
  const same = old?.columns.every((one, n) => one.id === data.columns[n]?.id);
  if (!same) Object.assign(grid, { column: data.final, sides: null });
  grid.row = data.tasks.findIndex((task) => task.id === old?.tasks[grid.row]?.id);
  if (!data.tasks.some((task) => task.split === wanted.split)) wanted.split = "";
  byId("explorer").hidden = !data.tasks.length;
  drawTally();
  applyFilters();
  drawGrid();
}

// As served, before any script has touched them: a live page compares new parts with these.
const partsOf = (page) => [...page.querySelectorAll("[data-part]")];
const served = new Map(partsOf(document).map((part) => [part.id, part.outerHTML]));
showGrid(JSON.parse(byId("data").textContent));
