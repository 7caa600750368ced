// The report's data, the state of the view, and the pairing of lines between stages.
// Text from the input only ever goes into text nodes and attributes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const LINKS = ["same", "renamed", "changed"];
const NO_LINES = { texts: [], depths: [], file: null, origins: [], clauses: [] };

// A stage that comes without lines has those of the one before.
for (const { stages } of data.functions) {
  stages.forEach((stage, at) => {
    const { texts, depths, file, origins, clauses } = stages[at - 1] ?? NO_LINES;
    if (!stage.texts) Object.assign(stage, { texts, depths, file, origins, clauses, links: null });
    stage.clauses = new Set(stage.clauses);
    stage.isUnchanged = at > 0 && !stage.isUnread && `${stage.texts};${stage.depths}` === `${texts};${depths}`;
  });
}

// What the URL holds. `selected` is a stage and a line, and `finding` the number of the one that is open.
const VIEW = { function: 0, left: 0, right: 0, selected: null, finding: null, query: "", folds: true, pictures: false };
// The others are the first row that is drawn, and the folds of rows and of stages that have been opened.
const state = { ...VIEW, firstRow: 0, openRows: new Set(), openStages: new Set() };

const current = () => data.functions[state.function];
const stageAt = (at) => current().stages[at];
const textOf = (at, line) => data.texts[stageAt(at).texts[line]];
const lineOfFile = (file, number) => data.texts[data.files[file].lines[number]];
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Scrolls a pane, whose first `covered` pixels cannot be seen, if an element is out of view. What follows it gets room.
function reveal(pane, element, covered = 0) {
  const [outer, own] = [pane, element].map((each) => each.getBoundingClientRect());
  const top = outer.top + covered;
  if (own.top >= top && own.bottom <= outer.bottom) return;
  pane.scrollTop += own.top - top - Math.max(0, outer.bottom - top - own.height) / 3;
}

// Returns "2 changed, 1 added" for a list of such words.
function tally(words) {
  const counts = new Map();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].map(([word, number]) => `${number} ${word}`).join(", ");
}

// Follows each line of one stage, pass by pass, to the line that it is in a later one.
function follow(from, to) {
  let found = stageAt(from).texts.map((_, line) => [line, line, 0]);
  for (const { links } of current().stages.slice(from + 1, to + 1)) {
    if (!links) continue;
    const next = new Map(links.map(([before, ...rest]) => [before, rest]));
    found = found.filter(([, line]) => next.has(line));
    found = found.map(([first, line, link]) => [first, next.get(line)[0], Math.max(link, next.get(line)[1])]);
  }
  return found;
}

// Returns the rows of a diff. Each has a kind, and a line of each stage or -1.
function rowsOf(left, right) {
  const pairs = left <= right ? follow(left, right) : follow(right, left).map(([a, b, link]) => [b, a, link]);
  const rows = [];
  let [i, j] = [0, 0];
  for (const [a, b, link] of [...pairs, [stageAt(left).texts.length, stageAt(right).texts.length, null]]) {
    while (i < a) rows.push({ kind: "removed", lines: [i++, -1] });
    while (j < b) rows.push({ kind: "added", lines: [-1, j++] });
    if (link === null) break;
    const shift = stageAt(right).depths[b] - stageAt(left).depths[a];
    const moved = shift > 0 ? "indented" : shift < 0 ? "dedented" : "same";
    rows.push({ kind: textOf(left, a) === textOf(right, b) ? moved : LINKS[link], lines: [i++, j++] });
  }
  return rows;
}

function linesFrom(stage, origins) {
  return stage.origins.flatMap((origin, line) => (origin && origins.has(origin) ? [line] : []));
}

// Returns, for each stage, the set of lines that a line came from or became.
// Stages from its own file share its origin. Other dumps are reached through the pairs of their diffs.
function trailOf({ stage, line }) {
  const { stages } = current();
  const { file, origins, depths } = stages[stage];
  const end = depths.findIndex((depth, other) => other > line && depth <= depths[line]);
  const [own, nested] = [[origins[line]], origins.slice(line, end < 0 ? undefined : end)].map((each) => new Set(each));
  const trail = [];

  function reached(at, from) {
    if (origins[line] && stages[at].file === file) {
      const found = linesFrom(stages[at], own);
      return found.length || at < stage ? found : linesFrom(stages[at], nested); // a loop lives on in its body
    }
    if (at === stage) return [line];
    const pairs = stages[Math.max(at, from)].links;
    const [near, far] = at > from ? [0, 1] : [1, 0];
    const found = pairs
      ? pairs.filter((pair) => trail[from].has(pair[near])).map((pair) => pair[far])
      : [...trail[from]];
    return [...found, ...linesFrom(stages[at], new Set(found.map((each) => stages[at].origins[each])))];
  }

  for (let at = stage; at < stages.length; at++) trail[at] = new Set(reached(at, at - 1));
  for (let at = stage - 1; at >= 0; at--) trail[at] = new Set(reached(at, at + 1));
  return trail;
}
