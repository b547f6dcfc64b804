// Draws charts with Plotly, and keeps their zoom in the address.

const COLOURS = {
  Pruned: "#97a1b1",
  Cancelled: "#b5a48c",
  Failed: "#d63d4d",
  Paused: "#a267d6",
  Pending: "#c9a400",
  Succeeded: "#2f74d0",
  Running: "#13a187",
  Best: "#ec8600",
};
const SERIES = ["#2f74d0", "#ec8600", "#13a187", "#a267d6", "#d63d4d", "#8c6d4f", "#e377c2", "#97a1b1"];
const MOST_POINTS = 2000;
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: false,
  modeBarButtons: [["zoom2d", "pan2d", "toImage"]],
};

const charts = new Map();
let isPointerDown = false;
let isLibraryAsked = false;

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const titled = (label, more) => ({ title: { text: inert(label), standoff: 8 }, ...more });
const scale = (isLog) => (isLog ? "log" : "linear");
const drawable = (_, value) => (isNumber(value) && Math.abs(value) < 1e-290 ? 0 : value); // Plotly fails on less.

// `build` gives {data, layout, onselect}.
function chart(name, description, build) {
  const id = `chart-${name}`;
  charts.set(id, { name, build });
  const zoomOut = () => changeList("zoom", name, null);
  const reset = own(listsInAddress("zoom"), name) && button("Reset zoom", zoomOut, { class: "reset" });
  return h("div.frame", {}, h("div.chart", { id, role: "figure", "aria-label": description }), reset);
}

// Redrawing in the middle of a drag would end the drag.
function watchPointer() {
  addEventListener("pointerdown", (event) => (isPointerDown = Boolean(event.target.closest?.(".chart"))));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => ((isPointerDown = false), render()));
}

function drawCharts() {
  if (!charts.size || isPointerDown) return;
  if (!window.Plotly) return loadLibrary();
  for (const [id, { name, build }] of charts) {
    const element = document.getElementById(id);
    if (!element) continue;
    const { data, layout, onselect } = build();
    const full = fullLayout(layout, own(listsInAddress("zoom"), name));
    const drawn = JSON.stringify([data, full], drawable);
    element.whenSelected = onselect;
    if (element.drawn === drawn) continue;
    const isNew = !element.drawn;
    element.drawn = drawn;
    Plotly.react(element, ...JSON.parse(drawn), CONFIG);
    if (isNew) listen(element, name);
  }
}

function loadLibrary() {
  if (isLibraryAsked) return;
  isLibraryAsked = true;
  document.head.append(h("script", { src: "plotly.js", onload: render, onerror: () => (isLibraryAsked = false) }));
}

function fullLayout({ xaxis, yaxis, ...rest }, zoom) {
  const axis = { gridcolor: themed("--line"), zeroline: false, automargin: true, exponentformat: "e", minorloglabels: "complete" };
  const zoomed = (from) => zoom?.every(isNumber) && { range: zoom.slice(from, from + 2), autorange: false };
  return {
    margin: { l: 8, r: 12, t: 28, b: 8 },
    paper_bgcolor: themed("--card"),
    plot_bgcolor: themed("--card"),
    font: { color: themed("--soft"), family: "system-ui, sans-serif", size: 12 },
    hovermode: "closest",
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", uirevision: "kept" },
    xaxis: { ...axis, ...xaxis, ...zoomed(0) },
    yaxis: { ...axis, ...yaxis, ...zoomed(2) },
    ...rest,
  };
}

function listen(element, name) {
  element.on("plotly_click", ({ points: [point] }) => {
    if (isNumber(point.customdata)) location.hash = address(trialView(point.customdata), view);
  });
  element.on("plotly_relayout", (changes) => {
    if (!Object.keys(changes).some((key) => key.includes("axis.range"))) return;
    changeList("zoom", name, [...element.layout.xaxis.range, ...element.layout.yaxis.range]);
  });
  element.on("plotly_selected", (event) => {
    if (!event?.range) return;
    element.drawn = "with a selection";
    element.whenSelected?.(event.range);
  });
}

// Trials by their state, the best last so that it is drawn on top.
function byState(rows) {
  const groups = Map.groupBy(rows, (row) => (row.index === feed.tuning.best?.index ? "Best" : row.phase));
  return Object.keys(COLOURS).filter((name) => groups.has(name)).map((name) => [name, groups.get(name)]);
}

function dots(name, colour, rows, x, y, marker) {
  return {
    name,
    mode: "markers",
    x: rows.map(x),
    y: rows.map(y),
    customdata: rows.map((row) => row.index),
    text: rows.map((row) => `Trial ${row.index}: ${inert(row.state)}<br>${show(row.value)} at step ${show(row.step)}`),
    hoverinfo: "text",
    marker: { color: colour, size: name === "Best" ? 11 : 7, opacity: 0.85, ...marker },
  };
}

// A few named curves.
function lineChart(name, curves, label, extra = []) {
  const line = (curve, at) => ({
    x: curve.x,
    y: curve.y,
    name: inert(curve.name),
    mode: curve.x.length < 30 ? "lines+markers" : "lines",
    line: { color: SERIES[at % SERIES.length], dash: curve.dash },
  });
  const layout = { xaxis: titled("step", { type: scale(view.has("logx")) }), yaxis: titled(label, { type: scale(view.has("logy")) }) };
  if (!curves.some((curve) => curve.x.length)) return note("Nothing has been reported.");
  return chart(name, `${label} against the step`, () => ({ data: [...curves.map(line), ...extra], layout }));
}

// Leaves out values so far off that they would flatten all the others. Returns null if there are none.
function fence(values) {
  const sorted = values.filter(isNumber).sort((a, b) => a - b);
  if (sorted.length < 8) return null;
  const [low, high] = [sorted[Math.floor(sorted.length / 10)], sorted[Math.floor(sorted.length * 0.85)]];
  const reach = 6 * (high - low);
  const [isMax, isMin] = [feed.tuning.mode === "max", feed.tuning.mode === "min"];
  const kept = sorted.filter((value) => (isMax || value <= high + reach) && (isMin || value >= low - reach));
  if (!reach || kept.length === sorted.length) return null;
  const margin = 0.05 * (kept.at(-1) - kept[0]);
  return [kept[0] - margin, kept.at(-1) + margin];
}

function objectiveAxis(values, label = feed.tuning.metric) {
  const range = !view.has("logy") && !view.has("outliers") && fence(values);
  const axis = titled(label, { type: scale(view.has("logy")), ...(range && { range }) });
  if (range) axis.title.text += " (outliers are off the scale)";
  return axis;
}
