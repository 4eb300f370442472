// The reader's choices. Each stays until it is changed, and a view that lacks one shows its default meanwhile.
const examples = JSON.parse($("examples").textContent);
const chosen = { layer: null, quantity: null, unit: null };
const FEWEST_STEPS = 4;
let view, range;
let zoomed = false; // whether the reader has set the width of the range

function fill(select, values, value, label = (each) => each) {
  select.replaceChildren(...values.map((each) => new Option(label(each), each)));
  select.value = value;
}

function draw() {
  const map = view.maps.find(({ name }) => name === chosen.quantity) ?? view.maps.at(-1);
  const unit = map.units.includes(chosen.unit) ? chosen.unit : map.units.at(-1);
  const row = map.units.indexOf(unit), values = rowsOf(view, map)[row];
  fill($("quantity"), view.maps.map(({ name }) => name), map.name);
  fill($("unit"), [...map.units].sort((a, b) => a - b), unit, (each) => `unit ${each}`);
  drawMaps(view, range, map, row);
  drawCurve(view, range, values);
  $("coloured").hidden = !view.tokens;
  $("below").hidden = map.low >= 0;
  if (view.tokens) colourText($("text"), view.tokens, values, map.full);
}

// Shows `span` steps from `start`, as far as the view has them.
function showSteps(start, span) {
  const [low, high] = extent(view);
  span = Math.min(Math.max(span, FEWEST_STEPS * view.stride), high - low);
  start = Math.max(Math.min(start, high - span), low);
  range = [start, start + span];
  Object.assign($("position"), { max: Math.ceil(high - low - span), value: start - low, disabled: span === high - low });
  draw();
}

function zoom(start, span) {
  zoomed = true;
  showSteps(start, span);
}

// A text opens on as much as can be read, and a signal opens whole.
const openingSpan = () => (view.tokens ? labelsThatFit() : Infinity);

function zoomBy(factor) {
  const span = range[1] - range[0], readable = labelsThatFit();
  // Zooming in stops once where the tokens first have room.
  const wanted = view.tokens && span > readable + 0.01 ? Math.max(span * factor, readable) : span * factor;
  zoom(range[0] + (span - wanted) / 2, wanted);
}

function show() {
  const { views } = examples[$("example").value];
  const previous = view;
  view = views.find(({ layer }) => layer === chosen.layer) ?? views[0];
  fill($("layer"), views.map(({ layer }) => layer), view.layer);
  $("layer").hidden = views.length === 1;
  $("cut").hidden = !view.cut;
  drawEvidence([view, ...views].find((each) => each.attribution || (each.tokens && each.influence)));
  drawAttention([view, ...views].find((each) => each.attention));
  const sameSteps = views.includes(previous) && String(extent(previous)) === String(extent(view));
  if (sameSteps) return draw();
  zoomed = false;
  showSteps(Infinity, openingSpan());
}

show();
$("example").addEventListener("change", show);
$("layer").addEventListener("change", () => {
  chosen.layer = $("layer").value;
  show();
});
for (const select of [$("quantity"), $("unit")]) {
  select.addEventListener("change", () => {
    Object.assign(chosen, { quantity: $("quantity").value, unit: Number($("unit").value) });
    draw();
  });
}
$("zoom-in").addEventListener("click", () => zoomBy(0.5));
$("zoom-out").addEventListener("click", () => zoomBy(2));
$("zoom-all").addEventListener("click", () => zoom(0, Infinity));
$("position").addEventListener("input", () => showSteps(extent(view)[0] + Number($("position").value), range[1] - range[0]));
// A phone also resizes when its address bar hides, but only the width decides which labels fit.
let width = plotWidth();
window.addEventListener("resize", () => {
  if (width === plotWidth()) return;
  width = plotWidth();
  const span = zoomed ? range[1] - range[0] : openingSpan();
  showSteps(range[1] - span, span);
});

// Plotly reports both halves of a double click as clicks, so a click picks a unit only once no second can follow.
let picking, doubled;
for (const chart of [$("maps"), $("curve")]) {
  chart.addEventListener("pointerdown", () => {
    clearTimeout(picking);
    doubled = false;
  });
  chart.on("plotly_doubleclick", () => {
    doubled = true;
    setTimeout(zoom, 0, 0, Infinity);
  });
  chart.on("plotly_relayout", ({ "xaxis.range[0]": start, "xaxis.range[1]": end }) => {
    if (start !== undefined || end !== undefined) zoom(start ?? range[0], (end ?? range[1]) - (start ?? range[0]));
  });
}
$("maps").on("plotly_click", ({ points: [point] }) => {
  if (doubled || point.data.type !== "heatmap") return;
  const map = view.maps.find(({ name }) => name === point.data.meta);
  picking = setTimeout(() => {
    Object.assign(chosen, { quantity: map.name, unit: map.units[point.pointIndex[0]] });
    draw();
  }, CONFIG.doubleClickDelay);
});
