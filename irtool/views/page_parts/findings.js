// Draws a function's findings and gaps. One is open, with the file's own lines and, for a race, its timeline.

// Returns a message with what stands between backquotes as code.
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));

function selectMark(finding, marks) {
  const selected = marks.length ? { stage: finding.stage, line: marks[0] } : null;
  return () =>
    String(getSelection()) || show(finding.stage, { finding: current().findings.indexOf(finding), selected });
}

function excerpt(finding, label) {
  const whole = lineOfFile(finding.file, label.line);
  const text = whole.trimStart();
  const margin = whole.length - text.length + 1;
  const part = [
    Math.max(0, label.column - margin),
    label.end_line > label.line ? text.length : label.end_column - margin,
    "span",
  ];
  return make(
    "div",
    { className: "excerpt", onclick: selectMark(finding, label.marks) },
    make("span", { className: "number" }, String(label.line)),
    make("code", {}, ...highlighted(text, "tir", [part])),
    make("span", { className: finding.severity }, ...prose(label.text)),
  );
}

function stepBox(finding, step, lanes) {
  const { names } = finding.timeline;
  const text = names.reduce(
    (left, [, name]) => (left.startsWith(`${name} `) ? left.slice(name.length + 1) : left),
    step.text,
  );
  const iteration = Object.entries(step.iteration).map(([name, value]) => `${name} = ${value}`);
  const place = make("small", {}, `(${[`line ${step.line || "unknown"}`, ...iteration].join(", ")})`);
  const box = make(
    "div",
    { className: `step ${step.kind}`, onclick: selectMark(finding, step.marks) },
    ...prose(text),
    " ",
    place,
  );
  box.style.gridColumn = step.threads.length > 1 ? "1 / -1" : lanes.indexOf(step.threads[0]) + 1;
  return box;
}

// A column for each thread, with time running down.
function timeline(finding) {
  const { names, steps, omitted } = finding.timeline;
  const lanes = names.map(([thread]) => thread);
  const note = (text) => make("div", { className: "between" }, text);
  const boxes = steps.map((step) => stepBox(finding, step, lanes));
  const first = steps.findIndex(({ kind }) => kind === "access");
  for (const box of boxes.slice(0, first)) box.classList.add("earlier");
  if (omitted.count) boxes.splice(omitted.at, 0, note(`⋯ ${omitted.count} more`));
  if (first === steps.length - 2) boxes.splice(-1, 0, note("no barrier or wait between them"));
  boxes.forEach((box, at) => (box.style.gridRow = at + 2));
  const heads = names.map(([, name]) => make("div", { className: "lane" }, name));
  const figure = make("figure", { className: "timeline" }, ...heads, ...boxes);
  figure.style.setProperty("--lanes", lanes.length);
  return figure;
}

function findingDetails(finding) {
  const { labels, times, notes, help } = finding;
  const place = labels.slice(0, 1).map(({ line, column }) => `${data.files[finding.file].name}:${line}:${column}`);
  const remarks = [...(times > 1 ? [`this happens ${count(times, "time")}`] : []), ...notes].map(
    (note) => `note: ${note}`,
  );
  const text = make(
    "div",
    { className: "text" },
    ...place.map((each) => make("p", { className: "place" }, each)),
    ...[...labels]
      .reverse()
      .sort((a, b) => a.line - b.line)
      .map((label) => excerpt(finding, label)),
    ...[...remarks, ...(help ? [`help: ${help}`] : [])].map((each) => make("p", {}, ...prose(each))),
  );
  return make("div", { className: "details" }, text, ...(finding.timeline ? [timeline(finding)] : []));
}

function findingCard(finding, at) {
  const { severity, code, message, stage, isGap, labels } = finding;
  const isOpen = at === state.finding;
  const onclick = () => (isOpen ? update({ finding: null }) : show(stage, { finding: at, selected: null }));
  const title = make("b", {}, `${isGap ? "not judged" : severity}[${code}]: `, ...prose(message));
  const place = [stageAt(stage).name, ...labels.slice(0, 1).map(({ line }) => `line ${line}`)].join(", ");
  const head = make("button", { onclick, ariaExpanded: String(isOpen) }, title, make("small", {}, ` in ${place}`));
  return make("article", { className: `finding ${severity}` }, head, ...(isOpen ? [findingDetails(finding)] : []));
}

function drawFindings() {
  byId("findings").replaceChildren(...current().findings.map(findingCard));
}
