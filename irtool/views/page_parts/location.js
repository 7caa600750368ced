// Keeps the view in the URL's fragment, so that it survives a reload, Back, and being sent to someone.

function fragmentOf(view) {
  const fields = { function: view.function, left: view.left, right: view.right };
  if (view.finding !== null) fields.finding = view.finding;
  if (view.selected) fields.line = `${view.selected.stage}.${view.selected.line}`;
  if (view.query) fields.search = view.query;
  if (!view.folds) fields.unfolded = 1;
  if (view.pictures) fields.threads = 1;
  return `#${new URLSearchParams(fields)}`;
}

// Returns null for a fragment that names no two stages of this page.
function viewOf(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const indexIn = (list, text) => (/^\d+$/.test(text) && Number(text) < list?.length ? Number(text) : null);
  const number = indexIn(data.functions, fields.get("function"));
  const { stages, findings, pictures } = data.functions[number] ?? {};
  const [left, right] = ["left", "right"].map((side) => indexIn(stages, fields.get(side)));
  if (left === null || right === null) return null;
  const [stageText, lineText] = (fields.get("line") ?? "").split(".");
  const stage = indexIn(stages, stageText);
  const line = indexIn(stages[stage]?.texts, lineText);
  return {
    function: number,
    left,
    right,
    selected: line === null ? null : { stage, line },
    finding: indexIn(findings, fields.get("finding")),
    query: fields.get("search") ?? "",
    folds: !fields.has("unfolded"),
    pictures: fields.has("threads") && pictures.length > 0,
  };
}

// Other stages, or the pictures, are a new entry in the history. A selection or a search is not.
function saveView() {
  const before = viewOf(location.hash);
  const isNew = before && ["function", "left", "right", "pictures"].some((key) => before[key] !== state[key]);
  history[isNew ? "pushState" : "replaceState"](null, "", fragmentOf(state));
}
