// Draws the grids of threads: allreduces and layouts.

const NARROW_ABOVE = 64; // columns

const colourOf = (value) => `hsl(${(210 + value * 137.5) % 360} 62% ${value % 2 ? 66 : 76}%)`;

function tipOf(picture, cell) {
  const place = { row: picture.rows[Math.floor(cell / picture.columns)], column: cell % picture.columns };
  return picture.tip.replace(/\{(\w+)\}/g, (_, name) => place[name] ?? picture.values[name][cell]);
}

function gridCell(picture, cell) {
  const value = picture.values[picture.colour][cell];
  if (value < 0) return make("span");
  const element = make("i", {}, picture.mark ? String(picture.values[picture.mark][cell]) : "");
  element.dataset.cell = cell;
  element.style.background = colourOf(value);
  return element;
}

// Says what the cell under the pointer is, and outlines the others of its colour.
function pointAt(picture, grid, event) {
  const { cell } = event.target.dataset;
  const colours = picture.values[picture.colour];
  const isAlike = (other) => event.type !== "pointerleave" && colours[other.dataset.cell] === colours[cell];
  for (const other of picture.mark ? [] : grid.querySelectorAll("i")) other.classList.toggle("alike", isAlike(other));
  const tip = byId("tip");
  tip.hidden = cell === undefined;
  if (tip.hidden) return;
  tip.textContent = tipOf(picture, Number(cell));
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 10}px`;
}

function drawnPicture(picture) {
  const { title, caption, axes, rows: names, columns, mark } = picture;
  const [width, period] = mark ? [27, 4] : columns > NARROW_ABOVE ? [6, 16] : [13, 4];
  const ticks = Array.from({ length: columns }, (_, at) =>
    make("span", { className: "tick" }, at % period ? "" : String(at)),
  );
  const corner = make("span", { className: "axes" }, `${axes[0] && `${axes[0]} ↓ `}${axes[1] && `${axes[1]} →`}`);
  const grid = make("div", { className: "grid" }, corner, ...ticks);
  grid.style.gridTemplateColumns = `auto repeat(${columns}, ${width}px)`;
  names.forEach((name, row) => {
    grid.append(
      make("span", { className: "row-name" }, name),
      ...ticks.map((_, at) => gridCell(picture, row * columns + at)),
    );
  });
  grid.onpointerover = grid.onpointerleave = (event) => pointAt(picture, grid, event);
  return make("figure", {}, make("h2", {}, title), make("p", {}, caption), make("div", { className: "wide" }, grid));
}

function drawPictures() {
  const section = byId("pictures");
  byId("tip").hidden = true;
  if (!state.pictures || section.dataset.function === String(state.function)) return;
  section.dataset.function = state.function;
  section.replaceChildren(...current().pictures.map(drawnPicture));
}
