// Draws two stages side by side, and copies from one side.

const CONTEXT = 3;
const WINDOW = 500; // rows drawn at once; a browser takes seconds to lay out ten thousand
const SIDES = ["left", "right"];
let rows = [];
let trail = [];

const isEdit = (row) => ["changed", "removed", "added"].includes(row.kind);
const placesOf = (row) => SIDES.map((side, at) => [state[side], row.lines[at]]).filter(([, line]) => line >= 0);
const isSelected = ([stage, line]) => stage === state.selected?.stage && line === state.selected.line;
const isTraced = ([stage, line]) => Boolean(trail[stage]?.has(line));
const hasHit = (row) => placesOf(row).some(([stage, line]) => hitsIn(textOf(stage, line)).length);
const isOneLanguage = () => stageAt(state.left).language === stageAt(state.right).language;

// Returns the labels on a line: those of the open finding, or else of all.
function labelsAt([stage, line]) {
  const { findings } = current();
  const shown = state.finding === null ? findings : [findings[state.finding]];
  const labels = new Map();
  for (const { severity, message, labels: own } of shown.filter((finding) => finding.stage === stage)) {
    for (const { text } of own.filter(({ marks }) => marks.includes(line))) labels.set(text || message, severity);
  }
  return [...labels];
}

function cells(row, side) {
  const name = SIDES[side];
  const [at, facing, line] = [state[name], state[SIDES[1 - side]], row.lines[side]];
  if (line < 0) return [make("div", { className: `${name} empty` })];
  const stage = stageAt(at);
  const text = textOf(at, line);
  const isPaired = isOneLanguage() && ["changed", "renamed"].includes(row.kind);
  const parts = [...(isPaired ? changedParts(text, textOf(facing, row.lines[1 - side])) : []), ...hitsIn(text)];
  const cell = make(
    "div",
    { className: `${name} line` },
    make("code", {}, ...highlighted(text, stage.language, parts)),
  );
  cell.dataset.line = line;
  cell.style.setProperty("--depth", stage.depths[line]);
  cell.classList.toggle(side ? "new" : "old", isOneLanguage() && isEdit(row));
  cell.classList.toggle("renamed", row.kind === "renamed");
  cell.classList.toggle("traced", isTraced([at, line]));
  cell.classList.toggle("selected", isSelected([at, line]));
  cell.onclick = () => String(getSelection()) || update({ selected: { stage: at, line } });
  for (const [label, severity] of side || at !== facing ? labelsAt([at, line]) : []) {
    cell.append(make("span", { className: `label ${severity}` }, `▲ ${label.replaceAll("`", "")}`));
  }
  const origin = stage.clauses.has(line) ? 0 : stage.origins[line];
  const number = make("div", { className: `${name} number` }, String(origin || ""));
  if (side && row.kind.endsWith("dented")) number.dataset.moved = row.kind === "indented" ? "›" : "‹";
  return [number, cell];
}

// Returns the start and the end of each row that is shown, and of each run of rows that is folded.
function runsOfRows() {
  const isMarked = (row) => placesOf(row).some((place) => labelsAt(place).length);
  const folds = state.folds && rows.some((row) => isEdit(row) || isMarked(row));
  const shown = rows.map((_, at) => !folds || state.openRows.has(at));
  rows.forEach((row, at) => {
    const matters = isEdit(row) || isMarked(row) || placesOf(row).some(isTraced) || hasHit(row);
    if (matters) shown.fill(true, Math.max(0, at - CONTEXT), at + CONTEXT + 1);
  });
  const runs = [];
  for (let at = 0, end = 0; at < rows.length; at = end) {
    while (end < rows.length && !shown[end]) end++;
    end = Math.max(end, at + 1);
    runs.push([at, end]);
  }
  return runs;
}

function columnHeads() {
  const heads = SIDES.map((side) => {
    const { name, file } = stageAt(state[side]);
    const numbers = file === null ? "" : ` line numbers of ${data.files[file].name}`;
    return make("div", { className: side }, make("b", {}, name), numbers);
  });
  return make("div", { className: "heads" }, ...heads);
}

const foldRow = (text, onclick) => make("div", { className: "fold", onclick }, `⋯ ${text}`);

function drawnRun([start, end]) {
  if (end === start + 1) {
    const row = make(
      "div",
      { className: `row ${rows[start].kind}-row` },
      ...cells(rows[start], 0),
      ...cells(rows[start], 1),
    );
    row.dataset.row = start;
    return row;
  }
  const kinds = rows.slice(start, end).map(({ kind }) => (kind === "same" ? "the same" : kind));
  return foldRow(tally(kinds), () =>
    update({ openRows: new Set([...state.openRows, ...kinds.map((_, at) => start + at)]) }),
  );
}

function turnRows(way) {
  update({ firstRow: state.firstRow + way * WINDOW });
  byId("scroll").scrollTop = way > 0 ? 0 : byId("code").offsetHeight;
}

// The rows that are drawn move to take in the row `wanted`, unless that is -1.
function drawDiff(wanted) {
  const code = byId("code");
  const unread = SIDES.map((side) => stageAt(state[side])).find((stage) => stage.isUnread);
  if (unread) return code.replaceChildren(make("p", { className: "notice" }, `irtool has no IR for ${unread.name}.`));
  const runs = runsOfRows();
  const chosen = runs.findIndex(([start, end]) => start <= wanted && wanted < end);
  if (chosen >= 0 && (chosen < state.firstRow || chosen >= state.firstRow + WINDOW))
    state.firstRow = chosen - WINDOW / 2;
  const first = (state.firstRow = Math.max(0, Math.min(state.firstRow, runs.length - WINDOW)));
  const later = runs.length - first - WINDOW;
  const highest = SIDES.flatMap((side) => stageAt(state[side]).origins).reduce((a, b) => Math.max(a, b), 0);
  code.style.setProperty("--digits", String(highest).length);
  code.classList.toggle("one-stage", state.left === state.right);
  code.classList.toggle("two-languages", !isOneLanguage());
  code.replaceChildren(
    columnHeads(),
    ...(first ? [foldRow(`${first} earlier rows`, () => turnRows(-1))] : []),
    ...runs.slice(first, first + WINDOW).map(drawnRun),
    ...(later > 0 ? [foldRow(`${later} later rows`, () => turnRows(1))] : []),
  );
}

// Returns the row to bring into view: the selected line's, else the first of its trail, else the first with a label.
function rowOfInterest() {
  const onRight = (test) => (row) => test([state.right, row.lines[1]]);
  const tests = [
    (row) => placesOf(row).some(isSelected),
    onRight(isTraced),
    (row) => placesOf(row).some(isTraced),
    onRight((place) => labelsAt(place).length),
  ];
  return tests.map((test) => rows.findIndex(test)).find((at) => at >= 0) ?? -1;
}

function revealRow(at) {
  const row = byId("code").querySelector(`[data-row="${at}"]`);
  if (row) reveal(byId("scroll"), row, byId("code").querySelector(".heads").offsetHeight);
}

// A selection keeps to the side on which it starts.
function confineSelection(event) {
  const side = SIDES.find((each) => event.target.closest(`.${each}`));
  if (side && !event.shiftKey) byId("code").dataset.side = side;
}

// Several lines are copied whole, with their indentation and with those that are folded between them.
function copyLines(event) {
  const { side } = byId("code").dataset;
  const lines = [...byId("code").querySelectorAll(`.line.${side}`)].filter((cell) =>
    getSelection().containsNode(cell.firstChild, true),
  );
  if (lines.length < 2) return;
  const { texts, depths } = stageAt(state[side]);
  const [first, last] = [lines[0], lines.at(-1)].map((cell) => Number(cell.dataset.line));
  const indent = stageAt(state[side]).language === "tir" ? "    " : "  ";
  const copied = texts
    .slice(first, last + 1)
    .map((text, at) => `${indent.repeat(depths[first + at])}${data.texts[text]}\n`);
  event.clipboardData.setData("text/plain", copied.join(""));
  event.preventDefault();
}
