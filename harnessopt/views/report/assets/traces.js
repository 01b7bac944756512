// Two harnesses' rollouts of one task, side by side.
const UNSCORED = -1;

// A score in percent as a class, a sign and words.
function outcome(percent) {
  if (percent === undefined) return ["none", "·", "not run"];
  if (percent === UNSCORED) return ["unscored", "!", "unscored"];
  if (percent === 100) return ["pass", "✓", "passed"];
  if (percent === 0) return ["fail", "✕", "failed"];
  return ["part", String(percent), `mean score ${percent}%`];
}

function sign(percent) {
  const [kind, mark] = outcome(percent);
  return element("i", { class: `cell ${kind}`, "aria-hidden": true }, mark);
}

function columnName(data, column) {
  const { id, kept } = data.columns[column];
  return id + (kept ? (column === data.final ? " (final)" : " (kept)") : "");
}

function whyNoTrace(data, row, column) {
  if (data.scores[column][row] === undefined) return "This harness did not run this task.";
  if (!data.with_text) return "This page was made without traces.";
  if (data.tasks[row].sealed) return "A test task's text is withheld, to keep the test sealed.";
  return "This trace is left out, to keep the page small. The journal has it.";
}

// What the prompt was made of is folded away: it is long, and the diff has what changed in it.
function drawStep([kind, title, text], differs, id, open) {
  const attributes = { class: `step${differs ? " differs" : ""}` };
  const heading = title + (differs ? " · differs" : "");
  const body = element("pre", {}, text);
  if (kind !== "context") return element("div", attributes, element("p", {}, heading), body);
  const summary = element("summary", {}, heading);
  return element("details", { ...attributes, id, ...(open.has(id) && { open: "" }) }, summary, body);
}

// `sides` has the column shown before and the one shown after.
function drawTraces(data, row, sides) {
  const task = data.tasks[row];
  byId("compared").replaceChildren(
    `Before and after on ${task.id} `,
    element("span", { class: "muted" }, `(${task.split})`),
  );
  const rolloutOf = (column) => data.rollouts[data.traces[column][row]];
  for (const [side, column] of Object.entries(sides)) {
    const ran = (n) => (data.scores[n][row] === undefined ? ", not run" : "");
    const choices = data.columns.map((_, n) => [n, columnName(data, n) + ran(n)]);
    offer(byId(side), choices, column);
    const percent = data.scores[column][row];
    const rollout = rolloutOf(column);
    const varies = rollout?.score != null && Math.abs(rollout.score * 100 - percent) > 1;
    const own = varies ? `; this rollout ${Math.round(rollout.score * 100)}%` : "";
    byId(`${side}-score`).replaceChildren(sign(percent), ` ${outcome(percent)[2]}${own}`);

    const frame = byId(`${side}-trace`);
    const other = rolloutOf(sides[side === "before" ? "after" : "before"]);
    const shared = new Set((other ?? rollout)?.steps);
    const open = new Set([...frame.querySelectorAll("[open]")].map((one) => one.id));
    const drawn = element("div", {});
    if (!rollout) drawn.append(element("p", { class: "muted" }, whyNoTrace(data, row, column)));
    for (const [n, step] of rollout?.steps.entries() ?? []) {
      drawn.append(drawStep(data.steps[step], !shared.has(step), `${side}-step-${n}`, open));
    }
    // A live update must not take away text that the reader has selected.
    if (!frame.firstChild?.isEqualNode(drawn)) frame.replaceChildren(drawn);
  }
}
