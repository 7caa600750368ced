// Colours a line: its syntax, the tokens that a pass changed, and what the search matches.
// A part is a start, an end and a class.

const MAX_TOKEN_PAIRS = 250000;
const SYNTAX = Object.fromEntries(Object.entries(data.tokens).map(([name, text]) => [name, new RegExp(text, "g")]));

// Returns the tokens of a line that are not in its longest common subsequence with another.
function changedParts(text, other) {
  const [a, b] = [text, other].map((each) => each.match(/[\p{L}\p{N}_.]+|\s+|./gu) ?? []);
  if (a.length * b.length > MAX_TOKEN_PAIRS) return [];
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
  const [lower, query] = [text, state.query].map((each) => each.toLowerCase());
  const parts = [];
  for (let at = 0; query && (at = lower.indexOf(query, at)) >= 0; at += query.length) {
    parts.push([at, at + query.length, "hit"]);
  }
  return parts;
}

// Returns the spans of a line, with its syntax and some further parts.
function highlighted(text, language, parts) {
  const classes = Array(text.length).fill("");
  const tokens = [...text.matchAll(SYNTAX[language])].map((match) => {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    return [match.index, match.index + match[0].length, kind === "number" ? "numeral" : kind];
  });
  for (const [start, end, name] of [...parts, ...tokens]) {
    for (let at = start; at < Math.min(end, text.length); at++) classes[at] += ` ${name}`;
  }
  const spans = [];
  for (let start = 0, end = 1; start < text.length; end++) {
    if (classes[end] === classes[start]) continue;
    spans.push(make("span", { className: classes[start].trim() }, text.slice(start, end)));
    start = end;
  }
  return spans;
}
