// Draws the verdict and the list of stages, in which those that change nothing are folded.

const hasFindings = (at) => current().findings.some(({ stage }) => stage === at);
const resultClass = (result) => `result ${result.replace(" ", "-")}`;
const isIdle = (at) => stageAt(at).isUnchanged && !hasFindings(at);

function drawVerdict() {
  const { verdict, conclusions } = current();
  const badge = make("b", { className: resultClass(verdict) }, verdict);
  const [last, ...others] = [...conclusions].reverse();
  byId("verdict").replaceChildren(
    ...(verdict ? [make("p", {}, badge, " ", last)] : []),
    ...others.map((text) => make("p", {}, text)),
  );
}

function stageRow(figures, result, properties) {
  const [name, lines, time] = figures;
  const row = make("tr", properties, make("td", { className: "name" }, name));
  row.append(make("td", { className: "figure" }, lines));
  if (current().stages.some(({ seconds }) => seconds !== null)) row.append(make("td", { className: "figure" }, time));
  if (current().verdict) row.append(make("td", { className: resultClass(result) }, result));
  return row;
}

function singleStage(at) {
  const { name, texts, seconds, result, note, isUnread } = stageAt(at);
  const figures = [name, isUnread ? "" : String(texts.length), seconds === null ? "" : (seconds * 1e3).toFixed(1)];
  const onclick = (event) => (event.shiftKey ? compare(at, state.right) : show(at));
  const row = stageRow(figures, result, { title: note ? `${name}: ${note}` : name, onclick });
  row.dataset.stage = at;
  row.classList.toggle("idle", isIdle(at));
  row.classList.toggle("traced", !isUnread && trail[at]?.size > 0);
  for (const side of SIDES) row.classList.toggle(`on-${side}`, at === state[side]);
  return row;
}

function foldedStages(run) {
  const title = run.map((at) => stageAt(at).name).join("\n");
  const onclick = () => update({ openStages: new Set([...state.openStages, ...run]) });
  return stageRow([`⋯ ${run.length} unchanged stages`, "", ""], stageAt(run[0]).result, {
    className: "fold",
    title,
    onclick,
  });
}

// Returns the stages in runs. Those that are idle, and have one result, share a run.
function runsOfStages() {
  const canFold = (at) => isIdle(at) && !state.openStages.has(at) && at !== state.left && at !== state.right;
  const runs = [];
  current().stages.forEach(({ result }, at) => {
    if (canFold(at) && canFold(at - 1) && result === stageAt(at - 1).result) runs.at(-1).push(at);
    else runs.push([at]);
  });
  return runs;
}

function drawStages() {
  const head = stageRow(["stage", "lines", "ms"], "check", { className: "head" });
  byId("stages").replaceChildren(
    head,
    ...runsOfStages().map((run) => (run.length > 1 ? foldedStages(run) : singleStage(run[0]))),
  );
}
