// The heat maps and one unit's curve. They share their margins and their range, so that the steps line up.
const SEQUENTIAL = [[0, "#ffffff"], [1, "#1546a8"]];
const DIVERGING = [[0, "#d9730d"], [0.5, "#ffffff"], [1, "#1546a8"]];
const MARGIN = { l: 42, r: 52, t: 8 };
const LINKED = { ...CONFIG, doubleClick: false };
const LABEL_PIXELS = 15, LABEL_CHARACTERS = 16;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `12px ${STYLE.font.family}` });

const positions = (view) => Array.from({ length: view.steps }, (_, k) => view.first + (k + 0.5) * view.stride - 0.5);
const plotWidth = () => $("maps").clientWidth - MARGIN.l - MARGIN.r;
const labelsThatFit = () => Math.max(Math.floor(plotWidth() / LABEL_PIXELS), 1);

// The input steps that a view covers, with a forecast that follows them.
function extent(view) {
  const start = Math.min(view.first, ...view.signals.map(({ x0 }) => x0));
  const end = Math.max(view.first + view.steps * view.stride, ...view.signals.map(({ x0, dx, y }) => x0 + dx * (y.length - 1) + 1));
  return [start - 0.5, end - 0.5];
}

// The tokens label the axis where they have room, upright or on their side. Otherwise it counts steps.
function stepAxis(view, range) {
  const axis = { range: [...range], zeroline: false, showgrid: false, ticks: "", tickangle: 0 };
  const span = range[1] - range[0];
  if (!view.tokens || span > labelsThatFit() + 0.01) {
    return { xaxis: { ...axis, tickformat: ",d", nticks: Math.max(Math.min(plotWidth() / 55, span), 2) | 0 }, below: 26 };
  }
  const clipped = (letters) => (letters.length > LABEL_CHARACTERS ? [...letters.slice(0, LABEL_CHARACTERS - 1), "…"] : letters).join("");
  const labels = view.tokens.map((token) => clipped([...visible(token)]));
  const widest = Math.max(...labels.map((label) => ruler.measureText(label).width));
  const upright = widest + 2 <= plotWidth() / span;
  const ticks = { tickmode: "array", tickvals: positions(view), ticktext: labels.map(escaped), tickangle: upright ? 0 : -90 };
  return { xaxis: { ...axis, ...ticks }, below: upright ? 26 : widest + 12 };
}

function rowsOf(view, map) {
  const bytes = () => Uint8Array.from(atob(map.data), (c) => c.charCodeAt(0));
  const value = (byte) => map.low + (byte / 254) * (map.high - map.low);
  const split = (all) => map.units.map((_, row) => Array.from(all.subarray(row * view.steps, (row + 1) * view.steps), value));
  return (map.rows ??= split(bytes()));
}

function panelsOf(view) {
  const panels = view.signals.length ? [{ title: "signal", height: 100, traces: signalLines(view) }] : [];
  if (view.influence) {
    const look = view.tokens ? { type: "bar", marker: { color: INK, opacity: 0.6 } } : { mode: "lines", fill: "tozeroy", line: { width: 1, color: INK } };
    const trace = { ...view.influence, name: "influence", ...look };
    panels.push({ title: "influence", height: 76, traces: [trace] });
  }
  for (const map of view.maps) {
    const colours = { colorscale: map.low < 0 ? DIVERGING : SEQUENTIAL, zmin: Math.max(map.low, -map.full), zmax: map.full };
    const hovertemplate = `${escaped(map.name)} %{z:.2f} at step %{x:,d}<extra></extra>`;
    const trace = { type: "heatmap", x0: positions(view)[0], dx: view.stride, z: rowsOf(view, map), ...colours, hovertemplate, meta: map.name };
    panels.push({ title: escaped(map.name), height: 104, traces: [trace], map });
  }
  return panels;
}

// An arrow marks the chosen unit's row in the chosen map.
function drawMaps(view, range, chosenMap, chosenRow) {
  const [panels, { xaxis, below }] = [panelsOf(view), stepAxis(view, range)];
  const total = panels.reduce((sum, panel) => sum + panel.height, 0);
  const layout = { ...STYLE, height: total + MARGIN.t + below, margin: { ...MARGIN, b: below, autoexpand: false } };
  layout.xaxis = { ...xaxis, anchor: `y${panels.length > 1 ? panels.length : ""}` };
  let top = 1;
  const data = panels.flatMap(({ title, height, traces, map }, n) => {
    const [suffix, domain] = [n ? n + 1 : "", [Math.max(top - (height - 10) / total, 0), top]];
    top -= height / total;
    layout[`yaxis${suffix}`] = { domain, title: { text: title }, zeroline: false, showgrid: false, fixedrange: true, showticklabels: false, ticks: "" };
    if (!map) return traces.map((trace) => ({ ...trace, yaxis: `y${suffix}` }));
    layout[`yaxis${suffix}`].range = [-0.5, map.units.length - 0.5];
    if (map === chosenMap) layout.annotations = [{ xref: "paper", x: 0, yref: `y${suffix}`, y: chosenRow, ax: -11, ay: 0, text: "", arrowhead: 2, arrowwidth: 2 }];
    const place = { x: 1, xpad: 4, y: domain[1], yanchor: "top", len: domain[1] - domain[0], ypad: 8 };
    const ticks = { tickvals: [traces[0].zmin, traces[0].zmax], tickformat: ".2~g", tickfont: { size: 11 } };
    return [{ ...traces[0], yaxis: `y${suffix}`, colorbar: { ...place, ...ticks, thickness: 7, outlinewidth: 0 } }];
  });
  $("maps").style.height = `${layout.height}px`;
  Plotly.react($("maps"), data, layout, LINKED);
}

function drawCurve(view, range, values) {
  const { xaxis, below } = stepAxis(view, range);
  const yaxis = { gridcolor: "#edf0f5", zeroline: false, fixedrange: true, nticks: 5, ticklabelstandoff: 6, tickformat: ".3~g" };
  const layout = { ...STYLE, height: 120 + below, margin: { ...MARGIN, b: below, autoexpand: false }, xaxis, yaxis };
  const trace = { x: positions(view), y: values, mode: values.length > 1 ? "lines" : "markers", line: { color: BLUE, width: 1.6 } };
  $("curve").style.height = `${layout.height}px`;
  Plotly.react($("curve"), [trace], layout, LINKED);
}
