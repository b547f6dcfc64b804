// A chart's axes: their scale, their zoom, and what falls outside them.

import { lists, setting } from "./address.js";
import { count, inert, isNumber, own } from "./format.js";

const REACH = 6;

/** The good end of the objective is never cut off. @type {(metric: string, tuning?: Tuning) => Axis} */
export function metricAxis(metric, tuning) {
  const mode = metric === tuning?.metric ? tuning.mode : undefined;
  const outliers = { low: mode !== "min", high: mode !== "max" };
  return { key: `metrics.${metric}`, label: metric, isLog: Boolean(setting("logy")), outliers };
}

/** @type {(unit: string) => Axis} */
export const timeAxis = (unit) => ({ key: unit, label: `running time, in ${unit}`, options: { rangemode: "tozero" } });

/** @param {Axis} axis */
export const zoomKey = ({ key, isLog }) => (isLog ? `log ${key}` : key);

/** @param {Axis} axis */
export function zoomOf(axis) {
  const range = own(lists("zoom"), zoomKey(axis));
  return range?.length === 2 && range.every(isNumber) ? range : undefined;
}

/** Returns the highest value that does not flatten the lower ones. @type {(sorted: number[], floor: number) => number} */
function ceiling(sorted, floor) {
  const usual = sorted[Math.floor(0.85 * (sorted.length - 1))];
  for (let at = Math.floor((2 * (sorted.length - 1)) / 3); at < sorted.length - 1; at++) {
    const [height, next] = [sorted[at] - floor, sorted[at + 1] - floor];
    if (height > 0 && (next > REACH * height || next > (REACH + 1) * (usual - floor))) return sorted[at];
  }
  return sorted[sorted.length - 1];
}

/**
 * Takes the lowest and highest value of each trial. Returns a range without the far ones, or nothing if none is far.
 * @type {(spans: Map<unknown, number[]>, outliers: NonNullable<Axis["outliers"]>) => number[] | undefined}
 */
export function withoutOutliers(spans, { low, high, spared = [] }) {
  if (spans.size < 4) return undefined;
  const lows = [...spans.values()].map((span) => -span[0]).sort((a, b) => a - b);
  const highs = [...spans.values()].map((span) => span[1]).sort((a, b) => a - b);
  const [last, near] = [spans.size - 1, Math.ceil(0.9 * (spans.size - 1))];
  const kept = spared.flatMap((index) => spans.get(index) ?? []);
  const bottom = Math.min(-(low ? ceiling(lows, -highs[near]) : lows[last]), ...kept);
  const top = Math.max(high ? ceiling(highs, -lows[near]) : highs[last], ...kept);
  return bottom < top && (bottom > -lows[last] || top < highs[last]) ? [bottom, top] : undefined;
}

/** Returns Plotly's options for an axis, and notes on what it hides. @type {(figure: Figure, side: "x" | "y") => [object, string[]]} */
export function layOut(figure, side) {
  const axis = figure[side];
  const notes = [];
  /** @type {Map<unknown, number[]>} */
  const spans = new Map();
  let notPositive = 0;
  for (const trace of figure.data.filter((each) => each.meta !== "again")) {
    for (const [at, value] of trace[side].entries()) {
      if (!isNumber(value)) continue;
      notPositive += Number(value <= 0);
      const trial = trace.customdata?.[at] ?? trace;
      const [lowest, highest] = (axis.outliers && spans.get(trial)) || [value, value];
      if (axis.outliers) spans.set(trial, [Math.min(lowest, value), Math.max(highest, value)]);
    }
  }
  if (axis.isLog && notPositive)
    notes.push(`The log scale leaves out ${count(notPositive, "point")} with ${axis.label} at or below 0.`);
  let range = zoomOf(axis);
  const fenced =
    !range && axis.outliers && !axis.isLog && !setting("outliers") && withoutOutliers(spans, axis.outliers);
  if (fenced) {
    const [bottom, top] = fenced;
    const beyond = [...spans.values()].filter((span) => span[0] < bottom || span[1] > top).length;
    notes.push(`Off the scale: ${count(beyond, "trial")}. "Show outliers" has all.`);
    range = [bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom)];
  }
  const title = { text: inert(axis.label), standoff: 8 };
  return [
    { title, type: axis.isLog ? "log" : "linear", ...axis.options, ...(range && { range, autorange: false }) },
    notes,
  ];
}
