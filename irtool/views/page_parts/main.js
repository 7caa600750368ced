// Changes the state, redraws the page, and handles the keys and the controls.

const SCROLL_KEYS = ["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End"];

function statusParts() {
  if (!state.selected) return ["Select a line to see what it came from, and what it became."];
  const { stage, line } = state.selected;
  const { file, origins } = stageAt(stage);
  const lost = trail.findIndex((lines, at) => at > stage && !lines.size);
  const end = lost < 0 ? "" : `Its trail ends at ${stageAt(lost).name}. `;
  if (!origins[line]) return [`${end}This line comes from no one line of the input.`];
  return [
    `${end}From ${data.files[file].name}:${origins[line]}  `,
    make("code", {}, lineOfFile(file, origins[line]).trim()),
  ];
}

function drawControls() {
  const { stages, pictures } = current();
  const edits = rows.map(({ kind }) => kind).filter((kind) => kind !== "same");
  const isComparable = isOneLanguage() && SIDES.every((side) => !stageAt(state[side]).isUnread);
  for (const side of SIDES) {
    byId(side).replaceChildren(...stages.map(({ name }, at) => new Option(name, at)));
    byId(side).value = state[side];
  }
  byId("function").value = state.function;
  byId("search").value = state.query;
  byId("summary").textContent = isComparable ? tally(edits) || "no change" : "";
  byId("hits").textContent = state.query ? `${rows.filter(hasHit).length} found` : "";
  byId("fold").textContent = state.folds ? "Unfold" : "Fold";
  byId("view").textContent = state.pictures ? "Code" : `Threads (${pictures.length})`;
  byId("view").hidden = !pictures.length;
  byId("code").hidden = state.pictures;
  byId("pictures").hidden = !state.pictures;
  byId("status").replaceChildren(...statusParts());
}

function update(changes) {
  const isNewPair = "left" in changes;
  Object.assign(state, isNewPair ? { firstRow: 0, openRows: new Set() } : {}, changes);
  if (isNewPair) rows = rowsOf(state.left, state.right);
  if ("selected" in changes) trail = state.selected ? trailOf(state.selected) : [];
  const wanted = isNewPair || changes.selected ? rowOfInterest() : -1;
  drawVerdict();
  drawStages();
  drawFindings();
  drawDiff(wanted);
  drawPictures();
  drawControls();
  if (isNewPair || "pictures" in changes) byId("scroll").scrollTop = 0;
  if (isNewPair) reveal(byId("stage-list"), byId("stages").querySelector(".on-right"));
  revealRow(wanted);
  saveView();
}

// The first finding of the stage on the right is opened.
function pairView({ findings }, left, right) {
  const finding = findings.findIndex(({ stage }) => stage === right);
  return { left, right, finding: finding < 0 ? null : finding, pictures: false };
}

// A stage is compared with the last before it that could be read.
function stageView(shown, at) {
  const before = shown.stages.slice(0, at).findLastIndex(({ isUnread }) => !isUnread);
  return pairView(shown, before < 0 ? at : before, at);
}

// A function opens on its finding, or else on what was not judged, or else on its first change.
function functionView(number) {
  const shown = data.functions[number];
  const found = shown.findings.find(({ severity, isGap }) => severity === "error" || isGap);
  const changed = shown.stages.findIndex(({ isUnchanged }, at) => at && !isUnchanged);
  return { ...VIEW, function: number, ...stageView(shown, found?.stage ?? Math.max(0, changed)) };
}

const compare = (left, right) => update(pairView(current(), left, right));
const show = (at, more = {}) => update({ ...stageView(current(), at), ...more });
const enter = (view) => update({ ...view, openStages: new Set() });

function enterLocation() {
  const verdicts = data.functions.map(({ verdict }) => verdict);
  const worst = ["finding", "inconclusive"].map((verdict) => verdicts.indexOf(verdict)).find((at) => at >= 0);
  enter(viewOf(location.hash) ?? functionView(worst ?? 0));
}

// Selects the next row, going one way and round the end, that passes a test.
function moveSelection(way, test) {
  const found = rows.findIndex((row) => placesOf(row).some(isSelected));
  const from = found < 0 && way < 0 ? 0 : found;
  for (let distance = 1; distance <= rows.length; distance++) {
    const at = (from + way * distance + rows.length) % rows.length;
    if (!test(rows[at], rows[at - 1])) continue;
    const [stage, line] = placesOf(rows[at]).at(-1);
    return update({ selected: { stage, line } });
  }
}

function stepStage(way) {
  let at = state.right + way;
  while (stageAt(at) && isIdle(at)) at += way;
  if (stageAt(at)) show(at);
}

const startsEdit = (row, before) => isEdit(row) && !(before && isEdit(before));
const KEYS = {
  ArrowLeft: () => stepStage(-1),
  ArrowRight: () => stepStage(1),
  j: () => moveSelection(1, () => true),
  k: () => moveSelection(-1, () => true),
  n: () => moveSelection(1, startsEdit),
  p: () => moveSelection(-1, startsEdit),
  f: () => update({ folds: !state.folds, openRows: new Set() }),
  t: () => update({ pictures: !state.pictures && current().pictures.length > 0 }),
  "/": () => byId("search").focus(),
  Escape: () => update(state.query ? { query: "" } : { selected: null }),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  if (event.target === byId("search")) {
    if (event.key === "Enter") moveSelection(event.shiftKey ? -1 : 1, hasHit);
    if (event.key !== "Escape") return;
    update({ query: "" });
    byId("scroll").focus();
  } else if (SCROLL_KEYS.includes(event.key)) {
    byId("scroll").focus(); // so that the browser scrolls the code, whatever was clicked last
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
}

// After a choice, the keys go back to the code.
function onChoice(id, action) {
  byId(id).onchange = () => {
    action(Number(byId(id).value));
    byId("scroll").focus();
  };
}

function start() {
  const { functions } = data;
  byId("function").append(...functions.map(({ name, verdict }, at) => new Option(`${name}: ${verdict}`, at)));
  byId("verdicts").textContent =
    `${count(functions.length, "function")}: ${tally(functions.map(({ verdict }) => verdict))}`;
  byId("function").hidden = byId("verdicts").hidden = functions.length < 2;
  onChoice("function", (number) => enter(functionView(number)));
  onChoice("left", (left) => compare(left, state.right));
  onChoice("right", (right) => compare(state.left, right));
  byId("search").oninput = (event) => update({ query: event.target.value });
  byId("fold").onclick = KEYS.f;
  byId("view").onclick = KEYS.t;
  byId("code").onmousedown = confineSelection;
  document.oncopy = copyLines;
  document.onkeydown = onKey;
  window.onpopstate = enterLocation;
  enterLocation();
}

start();
