const CONFIG = { responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset+autosize", doubleClickDelay: 400 };

// Plotly takes a swipe for a drag. Kept from it, a swipe scrolls the page, and a tap still arrives as a click.
document.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });

// Draws each chart when it is first shown.
function drawCharts() {
  for (const chart of document.querySelectorAll(".chart:not(.js-plotly-plot)")) {
    if (chart.closest("[hidden]")) continue;
    const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
    Plotly.newPlot(chart, data, layout, CONFIG);
  }
}

// A box that hides some of its content says so, since phones draw no scroll bar.
function cueScrolling(box) {
  const sideways = box.scrollWidth > box.clientWidth + 1 ? ["sideways →"] : [];
  const ways = [...sideways, ...(box.scrollHeight > box.clientHeight + 1 ? ["down ↓"] : [])];
  box.nextElementSibling.textContent = ways.length ? `For more, scroll ${ways.join(" and ")}` : "";
}

for (const box of document.querySelectorAll(".scrolling")) {
  const observer = new ResizeObserver(() => requestAnimationFrame(() => cueScrolling(box)));
  observer.observe(box);
  observer.observe(box.firstElementChild);
}

// This select shows the element whose data-view equals its value.
document.getElementById("choice")?.addEventListener("change", ({ target }) => {
  for (const view of document.querySelectorAll("[data-view]")) view.hidden = view.dataset.view !== target.value;
  drawCharts();
  window.dispatchEvent(new Event("resize"));
});
drawCharts();
