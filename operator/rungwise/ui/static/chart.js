// Draws a figure with Plotly.

import { address, change, changeLists, trialView } from "./address.js";
import { layOut, zoomKey, zoomOf } from "./axes.js";
import { inert, isNumber, show } from "./format.js";
import { Highlight, hovered } from "./highlight.js";
import { button, component, h, note } from "./view.js";

export const MOST_CURVES = 300;
export const MOST_POINTS = 2000;
const CONFIG = {
  displaylogo: false,
  showTips: false,
  doubleClick: false,
  modeBarButtons: [["zoom2d", "pan2d", "toImage"]],
};

const scheme = matchMedia("(prefers-color-scheme: dark)");
const themeChanges = Vue.ref(0);
scheme.addEventListener("change", () => themeChanges.value++);

/** @param {string} name */
export const themed = (name) =>
  themeChanges.value >= 0 ? getComputedStyle(document.documentElement).getPropertyValue(name) : "";

const hasLibrary = Vue.ref(Boolean(globalThis.Plotly));

/** It is large, so the page's text does not wait for it. */
export function loadLibrary() {
  if (hasLibrary.value) return;
  const onload = () => (hasLibrary.value = true);
  const onerror = () => setTimeout(loadLibrary, 1500);
  document.head.append(
    Object.assign(document.createElement("script"), { src: "scripts/plotly.min.js", onload, onerror }),
  );
}

// Drawing in the middle of a drag would end the drag.
const isDragging = Vue.ref(false);
addEventListener(
  "pointerdown",
  ({ target }) => (isDragging.value = target instanceof Element && Boolean(target.closest(".chart"))),
);
for (const end of ["pointerup", "pointercancel"])
  addEventListener(end, () => setTimeout(() => (isDragging.value = false)));

/** @param {Figure} figure */
function specify(figure) {
  const [[xaxis, xNotes], [yaxis, yNotes]] = [layOut(figure, "x"), layOut(figure, "y")];
  const axis = {
    gridcolor: themed("--line"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minorloglabels: "complete",
  };
  const layout = {
    margin: { l: 8, r: 12, t: 24, b: 8 },
    paper_bgcolor: themed("--card"),
    plot_bgcolor: themed("--card"),
    font: { color: themed("--soft"), family: "system-ui, sans-serif", size: 12 },
    hovermode: "closest",
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...figure.layout,
  };
  // Plotly fails on smaller numbers.
  const text = JSON.stringify([figure.data, layout], (_, value) =>
    isNumber(value) && Math.abs(value) < 1e-290 ? 0 : value,
  );
  return { text, notes: [...xNotes, ...yNotes, ...(figure.notes ?? [])].filter(Boolean) };
}

export const Chart = component((/** @type {() => {name: string, label: string, figure: Figure}} */ given) => {
  const element = Vue.shallowRef(/** @type {Plot | undefined} */ (undefined));
  const drawn = Vue.shallowRef(/** @type {import("./highlight.js").Drawn | undefined} */ (undefined));
  const specified = Vue.computed(() => specify(given().figure));
  let [shown, timer] = ["", 0];

  async function draw() {
    const [plot, { text }] = [element.value, specified.value];
    if (!plot || !hasLibrary.value || isDragging.value || text === shown) return;
    const isNew = !plot._fullLayout;
    shown = text;
    const [data, layout] = JSON.parse(text);
    await Plotly?.react(plot, data, layout, CONFIG);
    if (isNew) listen(plot);
    noteAxes(plot, data);
  }

  /** @type {(plot: Plot, data?: Trace[]) => void} */
  function noteAxes({ _fullLayout: layout }, data = drawn.value?.data) {
    drawn.value = layout && data && { data, xaxis: layout.xaxis, yaxis: layout.yaxis };
  }

  /** @param {Plot} plot */
  function listen(plot) {
    plot.on("plotly_hover", ({ points }) => (hovered.value = points?.[0].customdata));
    plot.on("plotly_unhover", () => (hovered.value = undefined));
    plot.on("plotly_afterplot", () => noteAxes(plot));
    plot.on("plotly_click", ({ points }) => {
      if (isNumber(points?.[0].customdata)) location.hash = address(trialView(points[0].customdata));
    });
    plot.on("plotly_relayout", (changes) => {
      const sides = /** @type {const} */ (["x", "y"]).filter((side) => `${side}axis.range[0]` in changes);
      const ranges = sides.map((side) => [zoomKey(given().figure[side]), plot._fullLayout?.[`${side}axis`].range]);
      if (sides.length) changeLists("zoom", Object.fromEntries(ranges));
    });
    plot.on("plotly_selected", (event) => {
      if (!event?.range) return;
      shown = ""; // Drawing again takes Plotly's own box away.
      given().figure.onSelect?.(event.range);
    });
    sizes.observe(plot);
  }

  // Each chart is drawn in a task of its own, so that the first one shows before the others are done.
  const drawSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(draw);
  };
  const sizes = new ResizeObserver(
    () => element.value?.offsetWidth && Plotly?.Plots.resize(element.value).catch(() => {}),
  );
  Vue.watch([specified, element, hasLibrary, isDragging], drawSoon);
  Vue.onBeforeUnmount(() => {
    sizes.disconnect();
    if (element.value) Plotly?.purge(element.value);
  });

  return () => {
    const { name, label, figure } = given();
    const isZoomed = Boolean(zoomOf(figure.x) ?? zoomOf(figure.y));
    return [
      h(
        "div.frame",
        {},
        h("div.chart", { ref: element, "data-chart": name, role: "figure", "aria-label": label }),
        Highlight(drawn),
        isZoomed && button("Reset zoom", () => change({ zoom: null }), { class: "reset" }),
      ),
      specified.value.notes.map((each) => note(each)),
    ];
  };
});

/** @param {Row} row */
export function resultOf({ value, valueStep, step, isClosing }) {
  const at = valueStep ?? step;
  return `Its result: ${show(value)}${isClosing ? ", given at its end" : at ? ` at step ${show(at)}` : ""}`;
}

/** Each dot stands for a trial's result. @type {(group: Group<Row>, x: (row: Row) => unknown, y?: (row: Row) => unknown) => Trace} */
export function dots([name, color, rows], x, y = (/** @type {Row} */ row) => row.value) {
  const numbers = (/** @type {(row: Row) => unknown} */ of) =>
    rows.map(of).map((each) => (isNumber(each) ? each : null));
  return {
    name: inert(name),
    mode: "markers",
    x: numbers(x),
    y: numbers(y),
    customdata: rows.map((row) => row.index),
    text: rows.map((row) => `Trial ${row.index}: ${inert(row.state)}<br>${resultOf(row)}`),
    hoverinfo: "text",
    marker: { color, size: name === "Best" ? 11 : 7, opacity: 0.85 },
  };
}
