// Draws each chart when it is first shown. A select shows the elements whose data-view equals its value.
function draw() {
  for (const chart of document.querySelectorAll(".chart:not(.js-plotly-plot)")) {
    if (chart.closest("[hidden]")) continue;
    const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
    Plotly.newPlot(chart, data, layout, { responsive: true, displayModeBar: false, doubleClick: "reset+autosize" });
  }
}

for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => {
    for (const view of document.querySelectorAll("[data-view]")) view.hidden = view.dataset.view !== select.value;
    draw();
    window.dispatchEvent(new Event("resize"));
  });
}
draw();
