// What explains an example's prediction: the evidence in its text or signal, and a decoder's attention.
const $ = (id) => document.getElementById(id);
const [BLUE, ORANGE, INK] = ["#2f6fed", "#e8830c", "#4b5567"];
const STYLE = { font: { family: "system-ui, sans-serif", size: 12, color: INK }, showlegend: false, hoverlabel: { namelength: -1 } };

// Plotly reads a little HTML in its labels.
const escaped = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
// A token as a label, in which white space would look like a missing one.
const visible = (token) => token.replace(/\n/g, "↵").trim() || "␣";
// The strength is from -1 to 1.
const shade = (strength) => `color-mix(in srgb, ${strength < 0 ? ORANGE : BLUE} ${Math.min(Math.abs(strength), 1) * 70}%, white)`;

function element(tag, textContent, value, full = 1) {
  const made = Object.assign(document.createElement(tag), { textContent });
  if (value !== undefined) [made.title, made.style.background] = [value.toFixed(2), shade(value / full)];
  return made;
}

function colourText(target, tokens, values, full) {
  target.replaceChildren(...tokens.map((token, step) => element("span", token, values[step] ?? 0, full)));
}

function signalLines(view) {
  const colours = [INK, "#16a085", "#9b59b6", "#8a94a6"];
  return view.signals.map((signal, n) => ({ ...signal, name: escaped(signal.name), mode: "lines", line: { width: 1.3, color: colours[n] } }));
}

function drawEvidence(view) {
  $("drivers").hidden = !view;
  if (!view) return;
  const { attribution, prediction, tokens } = view;
  $("for").textContent = attribution ? `For ${prediction}` : "The darker, the more influence";
  $("against").textContent = `Against ${prediction}`;
  $("against").hidden = !attribution;
  $("evidence-text").hidden = !tokens;
  $("evidence-chart").hidden = Boolean(tokens);
  if (tokens) return colourText($("evidence-text"), tokens, (attribution ?? view.influence).y);
  const sides = [["For", BLUE, Math.max], ["Against", ORANGE, Math.min]].map(([name, color, clip]) => (
    { ...attribution, name, y: attribution.y.map((value) => clip(value, 0)), yaxis: "y2", mode: "none", fill: "tozeroy", fillcolor: color }));
  const axis = (text, domain) => ({ domain, title: { text }, showgrid: false, showticklabels: false, zeroline: false, fixedrange: true });
  const axes = { xaxis: { anchor: "y2", showgrid: false, zeroline: false }, yaxis: axis("signal", [0.5, 1]), yaxis2: axis("evidence", [0, 0.46]) };
  Plotly.newPlot($("evidence-chart"), [...signalLines(view), ...sides], { ...STYLE, ...axes, height: 200, margin: { l: 30, r: 10, t: 6, b: 24 } }, CONFIG);
}

function drawAttention(view) {
  $("attending").hidden = !view;
  if (!view) return;
  const row = (...cells) => {
    const made = document.createElement("tr");
    made.append(...cells);
    return made;
  };
  const darkest = Math.max(...view.attention.map((weights) => Math.max(...weights))) || 1;
  // A translation often starts with a piece that only marks the start of a word.
  const rows = view.tokens.flatMap((token, step) => (step || token.trim()
    ? [row(element("th", visible(token)), ...view.attention[step].map((weight) => element("td", "", weight, darkest)))] : []));
  $("attention").replaceChildren();
  $("attention").createTHead().append(row(element("th", ""), ...view.source.map((token) => element("th", visible(token)))));
  $("attention").createTBody().append(...rows);
}
