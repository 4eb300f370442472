const views = JSON.parse(document.getElementById("views").textContent);
const $ = (id) => document.getElementById(id);
const [BLUE, ORANGE, INK] = ["#2f6fed", "#e8830c", "#4b5567"];
const SEQUENTIAL = [[0, "#ffffff"], [1, "#1546a8"]];
const DIVERGING = [[0, "#d9730d"], [0.5, "#ffffff"], [1, "#1546a8"]];
const STYLE = { font: { family: "system-ui, sans-serif", size: 12, color: INK }, showlegend: false };
const CONFIG = { responsive: true, displayModeBar: false, doubleClick: "reset+autosize" };
let view;

// Plotly reads a little HTML in its labels.
const escaped = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`).replace(/\n/g, "↵");
const positions = () => Array.from({ length: view.steps }, (_, k) => view.first + (k + 0.5) * view.stride - 0.5);

function rowsOf(map) {
  const bytes = Uint8Array.from(atob(map.data), (c) => c.charCodeAt(0));
  const value = (byte) => map.low + (byte / 254) * (map.high - map.low);
  return map.units.map((_, row) => Array.from(bytes.subarray(row * view.steps, (row + 1) * view.steps), value));
}

// Text is readable along the axis for this many tokens, so a longer one opens on its end.
const READABLE = 60;

function stepAxis() {
  const axis = { zeroline: false, showgrid: false, automargin: true, ticks: "" };
  if (!view.tokens) return axis;
  const [steps, end] = [positions(), view.first + view.steps - 0.5];
  const range = [end - Math.min(view.steps, READABLE), end];
  return { ...axis, range, tickmode: "array", tickvals: steps, ticktext: view.tokens.map(escaped), tickangle: view.tokens.some((t) => t.length > 2) ? -45 : 0 };
}

function labelWhileReadable(chart) {
  chart.on("plotly_relayout", () => {
    const { range, tickmode } = chart.layout.xaxis;
    const wanted = view.tokens && range[1] - range[0] <= 1.5 * READABLE ? "array" : "auto";
    if (tickmode && tickmode !== wanted) Plotly.relayout(chart, { "xaxis.tickmode": wanted });
  });
}

function drawMaps() {
  const lines = view.signals.map((s, n) => ({ ...s, name: escaped(s.name), line: { width: 1.3, color: n ? undefined : INK } }));
  const panels = lines.length ? [{ title: "signal", height: 100, traces: lines }] : [];
  if (view.influence) {
    const trace = { ...view.influence, name: "influence", fill: "tozeroy", line: { width: 1, color: ORANGE } };
    panels.push({ title: "influence", height: 70, traces: [trace] });
  }
  for (const map of view.maps) {
    const colorscale = map.low < 0 ? DIVERGING : SEQUENTIAL;
    const hovertemplate = `${escaped(map.name)} %{z:.2f} at step %{x}<extra></extra>`;
    const trace = { type: "heatmap", x: positions(), z: rowsOf(map), zmin: Math.max(map.low, -map.full), zmax: map.full, colorscale, hovertemplate };
    panels.push({ title: escaped(map.name), height: 104, traces: [trace], map });
  }
  const total = panels.reduce((sum, panel) => sum + panel.height, 0);
  const layout = { ...STYLE, height: total + 50, margin: { l: 50, r: 10, t: 6, b: 30 } };
  layout.xaxis = { ...stepAxis(), anchor: `y${panels.length > 1 ? panels.length : ""}` };
  let top = 1;
  const data = panels.flatMap(({ title, height, traces, map }, n) => {
    const [suffix, domain] = [n ? n + 1 : "", [Math.max(top - (height - 10) / total, 0), top]];
    top -= height / total;
    const axis = { domain, title: { text: title, standoff: 6 }, zeroline: false, showgrid: false, fixedrange: true };
    layout[`yaxis${suffix}`] = { ...axis, showticklabels: !map, ticks: "", nticks: 3 };
    const colorbar = { y: domain[1], yanchor: "top", len: domain[1] - domain[0], thickness: 8, nticks: 3, ypad: 6, outlinewidth: 0 };
    return traces.map((trace) => ({ mode: "lines", ...trace, yaxis: `y${suffix}`, ...(map && { colorbar, meta: view.maps.indexOf(map) }) }));
  });
  Plotly.newPlot($("maps"), data, layout, CONFIG);
  labelWhileReadable($("maps"));
  $("maps").on("plotly_click", ({ points: [point] }) => {
    if (point.data.type !== "heatmap") return;
    $("quantity").value = point.data.meta;
    listUnits(view.maps[point.data.meta].units[point.pointIndex[0]]);
  });
}

// Each strength is from -1 to 1.
function colour(element, strengths, values, positive) {
  const spans = view.tokens.map((token, step) => {
    const [span, strength] = [document.createElement("span"), strengths[step]];
    span.textContent = token;
    span.title = values[step].toFixed(2);
    span.style.background = `color-mix(in srgb, ${strength < 0 ? ORANGE : positive} ${Math.abs(strength) * 70}%, white)`;
    return span;
  });
  element.replaceChildren(...spans);
}

function drawUnit() {
  const map = view.maps[$("quantity").value];
  const values = rowsOf(map)[map.units.indexOf(Number($("unit").value))];
  if (view.tokens) colour($("text"), values.map((value) => Math.max(-1, Math.min(value / map.full, 1))), values, BLUE);
  const yaxis = { gridcolor: "#edf0f5", zeroline: false };
  const layout = { ...STYLE, height: 150, margin: { l: 50, r: 10, t: 10, b: 30 }, xaxis: stepAxis(), yaxis };
  Plotly.newPlot($("curve"), [{ x: positions(), y: values, mode: "lines", line: { color: BLUE, width: 1.6 } }], layout, CONFIG);
  labelWhileReadable($("curve"));
}

function listUnits(wanted) {
  const { units } = view.maps[$("quantity").value];
  $("unit").replaceChildren(...[...units].sort((a, b) => a - b).map((unit) => new Option(`unit ${unit}`, unit)));
  $("unit").value = units.includes(wanted) ? wanted : units.at(-1);
  drawUnit();
}

function drawAttention() {
  const axis = (labels) => ({ tickvals: labels.map((_, n) => n), ticktext: labels.map(escaped), automargin: true, showgrid: false, zeroline: false });
  const trace = { type: "heatmap", z: view.attention, zmin: 0, zmax: 1, colorscale: SEQUENTIAL, colorbar: { thickness: 8, outlinewidth: 0 } };
  const axes = { xaxis: { ...axis(view.source), side: "top" }, yaxis: { ...axis(view.tokens), autorange: "reversed" } };
  const height = Math.min(90 + 24 * view.tokens.length, 900);
  Plotly.newPlot($("attention"), [trace], { ...STYLE, ...axes, height, margin: { l: 10, r: 10, t: 10, b: 10 } }, CONFIG);
}

function show() {
  view = views[$("view").value];
  $("cut").hidden = !view.cut;
  $("text").hidden = !view.tokens;
  $("drivers").hidden = !(view.tokens && view.influence);
  $("attending").hidden = !view.attention;
  drawMaps();
  $("quantity").replaceChildren(...view.maps.map((map, n) => new Option(map.name, n)));
  $("quantity").value = view.maps.length - 1;
  listUnits();
  if (!$("drivers").hidden) colour($("influence"), view.influence.y, view.influence.y, ORANGE);
  if (view.attention) drawAttention();
}

$("view").addEventListener("change", show);
$("quantity").addEventListener("change", () => listUnits(Number($("unit").value)));
$("unit").addEventListener("change", drawUnit);
show();
