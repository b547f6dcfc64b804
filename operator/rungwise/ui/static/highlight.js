// Marks the trial under the pointer, and the ticked ones, in every chart.

import { listed, setting } from "./address.js";
import { isNumber } from "./format.js";
import { component, h } from "./view.js";

export const hovered = Vue.ref(/** @type {number | undefined} */ (undefined));
addEventListener("hashchange", () => (hovered.value = undefined));

/** @typedef {{data: Trace[], xaxis: DrawnAxis, yaxis: DrawnAxis}} Drawn */

/** It lies over the chart, since having Plotly draw again would lag behind the pointer. */
export const Highlight = component((/** @type {() => {value: Drawn | undefined}} */ given) => () => {
  const drawn = given().value;
  if (!drawn) return null;
  const { xaxis, yaxis } = drawn;
  const ticked = setting("compare") || setting("trial") ? [] : listed("picked").map(Number);
  const marks = [...new Set([...ticked, hovered.value])].filter(isNumber).map((index) => {
    const shapes = drawn.data.flatMap((trace) => shapesOf(drawn, trace, index));
    return shapes.length > 0 && h("g", { "data-trial": index, class: { hovered: index === hovered.value } }, shapes);
  });
  const style = { left: `${xaxis._offset}px`, top: `${yaxis._offset}px` };
  return h("svg.highlight", { style, width: xaxis._length, height: yaxis._length, "aria-hidden": true }, marks);
});

/** @type {(drawn: Drawn, trace: Trace, index: number) => Child[]} */
function shapesOf({ xaxis, yaxis }, { x, y, customdata = [], base, mode }, index) {
  const places = [];
  for (let at = customdata.indexOf(index); at >= 0; at = customdata.indexOf(index, at + 1)) places.push(at);
  const near = (/** @type {number} */ pixel) => Math.max(-1e6, Math.min(1e6, pixel));
  const points = places
    .filter((at) => isNumber(x[at]) && isNumber(y[at]))
    .map((at) => [at, xaxis.d2p(Number(x[at]) + (base?.[at] ?? 0)), yaxis.d2p(y[at])].map(near))
    .filter((point) => point.every(isNumber));
  if (base) return points.map(([at, end, top]) => h("path.bar", { d: `M${near(xaxis.d2p(base[at]))},${top}H${end}` }));
  if (!mode?.includes("lines")) return points.map(([, cx, cy]) => h("circle", { cx, cy, r: 7 }));
  return points.length ? [h("polyline", { points: points.map(([, left, top]) => `${left},${top}`).join(" ") })] : [];
}
