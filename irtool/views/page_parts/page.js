"use strict";
// Text from the input only ever goes into text nodes and attributes.
const data = JSON.parse(document.getElementById("data").textContent);
const stages = data.stages;
const CONTEXT = 3;
const WINDOW = 500; // rows in the table at once; a browser takes seconds to lay out ten thousand
const LINKS = ["same", "renamed", "changed"];
const byId = (id) => document.getElementById(id);

// A stage that changes nothing comes without lines, and has those of the one before.
stages.forEach((stage, at) => {
  if (stage.texts) return;
  const { texts, depths, origins } = stages[at - 1];
  Object.assign(stage, { texts, depths, origins, isIdle: true, links: texts.map((_, line) => [line, line, 0]) });
});

const state = { left: 0, right: 0, first: 0, folds: true, opened: new Set(), selected: null, query: "", showsPictures: false };
let rows = [];

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const textOf = (stage, line) => data.texts[stages[stage].texts[line]];

// Follows each line of one stage, pass by pass, to the line that it is in a later one.
function follow(from, to) {
  let found = stages[from].texts.map((_, line) => [line, line, 0]);
  for (let at = from + 1; at <= to; at++) {
    const next = new Map(stages[at].links.map(([before, ...rest]) => [before, rest]));
    found = found.filter(([, line]) => next.has(line));
    found = found.map(([first, line, link]) => [first, next.get(line)[0], Math.max(link, next.get(line)[1])]);
  }
  return found;
}

function rowsOf(left, right) {
  const pairs = left <= right ? follow(left, right) : follow(right, left).map(([a, b, link]) => [b, a, link]);
  const made = [];
  let i = 0, j = 0;
  for (const [a, b, link] of [...pairs, [stages[left].texts.length, stages[right].texts.length, null]]) {
    while (i < a) made.push({ kind: "removed", lines: [i++, -1] });
    while (j < b) made.push({ kind: "added", lines: [-1, j++] });
    if (link === null) break;
    const shift = stages[right].depths[b] - stages[left].depths[a];
    const isSame = textOf(left, a) === textOf(right, b);
    made.push({ kind: !isSame ? LINKS[link] : shift > 0 ? "indented" : shift ? "dedented" : "same", lines: [i++, j++] });
  }
  return made;
}

// Marks the characters of a line whose tokens the other line lacks.
function ownParts(text, other) {
  const [a, b] = [text, other].map((each) => each.match(/[\p{L}\p{N}_.]+|\s+|./gu) ?? []);
  if (a.length * b.length > 250000) return [];
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const parts = [];
  for (let i = 0, j = 0, at = 0; i < a.length; at += a[i++].length) {
    while (j < b.length && a[i] !== b[j] && longest[i][j + 1] >= longest[i + 1][j]) j++;
    if (a[i] === b[j]) j++;
    else parts.push([at, at + a[i].length, "own"]);
  }
  return parts;
}

function hitsIn(text) {
  const found = [], lower = text.toLowerCase();
  for (let at = 0; state.query && (at = lower.indexOf(state.query, at)) >= 0; at += state.query.length) {
    found.push([at, at + state.query.length, "hit"]);
  }
  return found;
}

function coloured(text, language, other) {
  const parts = [...(other === null ? [] : ownParts(text, other)), ...hitsIn(text)];
  for (const match of text.matchAll(new RegExp(data.tokens[language], "g"))) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push([match.index, match.index + match[0].length, kind === "number" ? "numeral" : kind]);
  }
  const classes = Array(text.length).fill("");
  for (const [start, end, name] of parts) for (let at = start; at < end; at++) classes[at] += ` ${name}`;
  const spans = [];
  for (let start = 0, end = 1; start < text.length; end++) {
    if (classes[end] === classes[start]) continue;
    spans.push(make("span", { className: classes[start].trim() }, text.slice(start, end)));
    start = end;
  }
  return spans;
}

// A line is traced if it comes from the same place in the source as the selected one, or is that line rewritten.
function tracer() {
  if (!state.selected) return () => false;
  const { stage, line } = state.selected, origin = stages[stage].origins[line];
  const same = stages.map((_, at) => {
    const pairs = at < stage ? follow(at, stage).map(([a, b]) => [b, a]) : follow(stage, at);
    return pairs.find(([own]) => own === line)?.[1];
  });
  return (at, other) => same[at] === other || (origin >= 0 && stages[at].origins[other] === origin);
}

function cells(row, side, isTraced) {
  const [stage, facing] = side ? [state.right, state.left] : [state.left, state.right];
  const line = row.lines[side];
  if (line < 0) return [make("td", { className: "number empty" }), make("td", { className: "empty" })];
  const isAlike = stages[stage].language === stages[facing].language;
  const other = isAlike && ["changed", "renamed"].includes(row.kind) ? textOf(facing, row.lines[1 - side]) : null;
  const code = make("td", { className: "line" }, ...coloured(textOf(stage, line), stages[stage].language, other));
  code.style.setProperty("--depth", stages[stage].depths[line]);
  if (isAlike && isEdit(row)) code.classList.add(side ? "new" : "old");
  code.classList.toggle("renamed", row.kind === "renamed");
  code.classList.toggle("traced", isTraced(stage, line));
  code.classList.toggle("selected", state.selected?.stage === stage && state.selected.line === line);
  code.onclick = () => String(getSelection()) || update({ selected: { stage, line } });
  for (const { kind, message, marks } of stages[stage].findings) {
    for (const [, label] of marks.filter(([at]) => at === line)) {
      code.append(make("span", { className: `label ${kind}` }, `▲ ${label || message}`));
    }
  }
  const number = make("td", { className: "number" }, String(line + 1));
  if (side && row.kind.endsWith("dented")) number.dataset.moved = row.kind === "indented" ? "›" : "‹";
  return [number, code];
}

const isEdit = (row) => ["changed", "removed", "added"].includes(row.kind);
const sidesOf = (row) => [[state.left, row.lines[0]], [state.right, row.lines[1]]].filter(([, line]) => line >= 0);
const isSelected = ([stage, line]) => stage === state.selected?.stage && line === state.selected.line;
const hasHit = (row) => sidesOf(row).some(([stage, line]) => hitsIn(textOf(stage, line)).length);

function tally(some) {
  const counts = new Map();
  for (const { kind } of some) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...counts].map(([kind, count]) => `${count} ${kind === "same" ? "the same" : kind}`).join(", ");
}

// If it `follows` the selection, the rows that are drawn move to take it in.
function drawCode(isTraced, follows) {
  const marked = stages.map((stage) => new Set(stage.findings.flatMap(({ marks }) => marks.map(([line]) => line))));
  const folds = state.folds && (rows.some(isEdit) || marked[state.right].size > 0);
  const shown = rows.map((_, at) => !folds || state.opened.has(at));
  rows.forEach((row, at) => {
    const matters = sidesOf(row).some(([stage, line]) => isTraced(stage, line) || marked[stage].has(line));
    if (isEdit(row) || matters || hasHit(row)) shown.fill(true, Math.max(0, at - CONTEXT), at + CONTEXT + 1);
  });
  const width = `${String(Math.max(...[state.left, state.right].map((at) => stages[at].texts.length))).length + 4}ch`;
  const table = byId("code");
  table.replaceChildren(make("colgroup", {}, ...[width, "", width, ""].map((each) => make("col", { style: `width:${each}` }))));
  const runs = [];
  for (let at = 0, end = 0; at < rows.length; at = end) {
    while (end < rows.length && !shown[end]) end++;
    runs.push([at, (end = Math.max(end, at + 1))]);
  }
  const chosen = follows ? runs.findIndex(([at]) => sidesOf(rows[at]).some(isSelected)) : -1;
  if (chosen >= 0 && (chosen < state.first || chosen >= state.first + WINDOW)) state.first = chosen - WINDOW / 2;
  const first = (state.first = Math.max(0, Math.min(state.first, runs.length - WINDOW)));
  const fold = (text, onclick) => table.append(make("tr", { className: "fold", onclick }, make("td", { colSpan: 4 }, `⋯ ${text}`)));
  const turn = (way) => () => (update({ first: first + way * WINDOW }), (byId("scroll").scrollTop = way > 0 ? 0 : table.offsetHeight));
  if (first) fold(`${first} earlier rows`, turn(-1));
  for (const [at, end] of runs.slice(first, first + WINDOW)) {
    const open = () => update({ opened: new Set([...state.opened, ...Array.from({ length: end - at }, (_, step) => at + step)]) });
    if (end - at > 1) fold(tally(rows.slice(at, end)), open);
    else table.append(make("tr", {}, ...cells(rows[at], 0, isTraced), ...cells(rows[at], 1, isTraced)));
  }
  if (first + WINDOW < runs.length) fold(`${runs.length - first - WINDOW} later rows`, turn(1));
}

function drawStages(isTraced) {
  const hasResults = stages.some((stage) => stage.result);
  const heads = ["stage", "lines", "ms", ...(hasResults ? ["check"] : [])];
  byId("stages").replaceChildren(make("tr", {}, ...heads.map((head) => make("th", {}, head))));
  stages.forEach((stage, at) => {
    const figures = [stage.name, String(stage.texts.length), stage.seconds === null ? "" : (stage.seconds * 1e3).toFixed(1)];
    const row = make("tr", { title: stage.note }, ...figures.map((figure) => make("td", {}, figure)));
    if (hasResults) row.append(make("td", { className: stage.result }, stage.result));
    row.dataset.stage = at;
    row.classList.toggle("idle", Boolean(stage.isIdle));
    row.classList.toggle("left", at === state.left);
    row.classList.toggle("right", at === state.right);
    row.classList.toggle("traced", stage.texts.some((_, line) => isTraced(at, line)));
    row.onclick = (event) => (event.shiftKey ? compare(at, state.right) : show(at));
    byId("stages").append(row);
  });
}

function drawFindings() {
  const found = stages.flatMap((stage, at) => stage.findings.map((finding) => [finding, at]));
  const entries = found.map(([{ kind, message, notes, marks }, at]) => {
    const onclick = () => (show(at), marks.length && select(at, marks[0][0]));
    return make("div", { className: kind, onclick }, make("b", {}, message), ...notes.map((note) => make("p", {}, note)));
  });
  byId("findings").replaceChildren(...entries);
}

function drawPictures() {
  for (const { title, caption, columns, cells, period, tip } of data.pictures) {
    const grid = make("div", { className: "grid", style: `grid-template-columns:repeat(${columns},${columns > 64 ? 6 : 13}px)` });
    cells.forEach((colour, at) => {
      const cell = make("i", { title: colour < 0 ? "" : tip.replace("{n}", at).replace("{c}", colour) });
      cell.style.background = colour < 0 ? "var(--rule)" : `hsl(${(210 + colour * 137.5) % 360} 62% ${colour % 2 ? 48 : 62}%)`;
      cell.classList.toggle("starts", period > 0 && at % period === 0);
      grid.append(cell);
    });
    byId("pictures").append(make("h2", {}, title), make("p", {}, caption), grid);
  }
}

function update(changes) {
  Object.assign(state, changes);
  const isTraced = tracer();
  drawStages(isTraced);
  drawCode(isTraced, "selected" in changes);
  if (state.showsPictures && !byId("pictures").children.length) drawPictures();
  [byId("left").value, byId("right").value] = [state.left, state.right];
  const isAlike = stages[state.left].language === stages[state.right].language;
  byId("summary").textContent = !isAlike ? "" : tally(rows.filter(({ kind }) => kind !== "same")) || "no change";
  byId("hits").textContent = state.query ? `${rows.filter(hasHit).length} found` : "";
  byId("fold").textContent = state.folds ? "Unfold" : "Fold";
  byId("view").textContent = state.showsPictures ? "Code" : `Threads (${data.pictures.length})`;
  byId("view").hidden = !data.pictures.length;
  [byId("code").hidden, byId("pictures").hidden] = [state.showsPictures, !state.showsPictures];
  if (state.selected) {
    const { stage, line } = state.selected, origin = data.origins[stages[stage].origins[line]];
    byId("status").textContent = `Line ${line + 1} of ${stages[stage].name}${origin ? ` comes from ${origin}` : ""}.`;
  }
}

function compare(left, right) {
  rows = rowsOf(left, right);
  update({ left, right, first: 0, opened: new Set(), showsPictures: false });
  byId("scroll").scrollTop = 0;
}

const show = (stage) => compare(stages[stage].isStart ? stage : stage - 1, stage);

function select(stage, line) {
  update({ selected: { stage, line } });
  document.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
}

// Selects the next row, going one way and round the end, that passes a test.
function move(way, test) {
  const found = rows.findIndex((row) => sidesOf(row).some(isSelected));
  const from = found < 0 && way < 0 ? 0 : found;
  for (let step = 1; step <= rows.length; step++) {
    const at = (from + way * step + rows.length) % rows.length;
    if (test(rows[at], rows[at - 1])) return select(...sidesOf(rows[at]).at(-1));
  }
}

function step(way) {
  const matters = (stage) => !stage.isIdle || stage.findings.length;
  let at = state.right + way;
  while (stages[at] && !matters(stages[at])) at += way;
  if (stages[at]) show(at);
}

const startsEdit = (row, before) => isEdit(row) && !(before && isEdit(before));
const KEYS = {
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  j: () => move(1, () => true),
  k: () => move(-1, () => true),
  n: () => move(1, startsEdit),
  p: () => move(-1, startsEdit),
  f: () => update({ folds: !state.folds, opened: new Set() }),
  t: () => update({ showsPictures: !state.showsPictures && data.pictures.length > 0 }),
  "/": () => byId("search").focus(),
  Escape: () => update({ selected: null }),
};

document.onkeydown = (event) => {
  if (event.target === byId("search")) {
    if (event.key === "Enter") move(event.shiftKey ? -1 : 1, hasHit);
    if (event.key === "Escape") event.target.blur();
  } else if (KEYS[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    KEYS[event.key]();
  }
};
byId("search").oninput = (event) => update({ query: event.target.value.toLowerCase() });
byId("fold").onclick = KEYS.f;
byId("view").onclick = KEYS.t;
for (const side of ["left", "right"]) {
  byId(side).append(...stages.map((stage, at) => new Option(stage.name, at)));
  byId(side).onchange = (event) => (compare(Number(byId("left").value), Number(byId("right").value)), event.target.blur());
}

drawFindings();
const bad = stages.findIndex((stage) => stage.findings.some(({ kind }) => kind === "error"));
show(bad >= 0 ? bad : Math.max(0, stages.findIndex((stage) => !stage.isStart && !stage.isIdle)));
