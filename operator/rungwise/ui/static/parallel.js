// Parallel coordinates. They are drawn as plain lines, since Plotly's own kind needs WebGL.

import { changeLists, setting } from "./address.js";
import { metricAxis, withoutOutliers } from "./axes.js";
import { Chart, MOST_CURVES, themed } from "./chart.js";
import { byRank, COLOURS } from "./colours.js";
import { labelOf, levelOf, objectiveField, searched } from "./fields.js";
import { brushes, sample } from "./filter.js";
import { inert, isNumber, shortenAll, show } from "./format.js";
import { h, scrolling } from "./view.js";

/** A trial that has no value on an axis passes below it. */
const ABSENT = -0.12;

/**
 * Heights run from 0 to 1, and `between` turns two of them into a brush.
 * @typedef {{field: Field, height(value: unknown): number | null, between(low: number, high: number): Value[], ticks: Value[], note?: string}} Vertical
 */

/** @param {Selected} selected */
export function parallelChart({ feed, fields, rows }) {
  const shown = [...searched(fields), objectiveField(feed.tuning)];
  const axes = shown.map((field) => (field.levels ? axisOfLevels(field, field.levels) : axisOfNumbers(field, feed)));
  const [isKept, [drawn, sampleNote]] = [new Set(rows), sample(rows, MOST_CURVES)];
  const [others] = sample(
    feed.ranked.filter((row) => !isKept.has(row)),
    MOST_CURVES,
  );
  /** @type {(group: Group<Row>, opacity: number) => Trace} */
  const lines = ([name, color, members], opacity) => ({
    name,
    opacity,
    mode: "lines",
    x: members.flatMap(() => [...axes.keys(), null]),
    y: members.flatMap((row) => [...axes.map((axis) => axis.height(axis.field.of(row)) ?? ABSENT), null]),
    customdata: members.flatMap((row) => Array(axes.length + 1).fill(row.index)),
    line: { color, width: 1.3 },
    hovertemplate: "Trial %{customdata}<extra></extra>",
  });
  const data = byRank(feed, drawn).map((band) => lines(band, 0.75));
  if (others.length)
    data.unshift({ ...lines(["Filtered out", COLOURS.Pruned, others], 0.15), hovertemplate: null, hoverinfo: "skip" });
  const ticktext = shortenAll(
    shown.map((field) => field.label),
    16,
  ).map((label) => inert(label, 200));
  const grid = { gridcolor: themed("--soft"), tickfont: { color: themed("--ink") } };
  const lacking = [...shown.keys()].filter((x) => feed.ranked.some((row) => shown[x].of(row) === undefined));
  const kept = new Map(brushes(shown).map(([field, values]) => [field.key, values]));
  /** @type {Figure} */
  const figure = {
    data,
    x: {
      key: "axes",
      label: "",
      options: { tickvals: [...axes.keys()], ticktext, range: [-0.15, axes.length - 0.4], fixedrange: true, ...grid },
    },
    y: {
      key: "heights",
      label: "",
      options: { range: [lacking.length ? ABSENT - 0.05 : -0.06, 1.06], visible: false, fixedrange: true },
    },
    layout: {
      annotations: [
        ...axes.flatMap(tickLabels),
        ...lacking.map((x) => label(x, ABSENT, axes[x].field.parameter ? "not used" : "no result")),
      ],
      shapes: axes.flatMap((axis, x) => brushMarks(axis, x, kept.get(axis.field.key))),
      dragmode: "select",
      selectdirection: "d",
      selections: [],
    },
    notes: [sampleNote, ...axes.map((axis) => axis.note ?? false)],
    onSelect({ x, y }) {
      const axis = axes[Math.max(0, Math.min(axes.length - 1, Math.round((x[0] + x[1]) / 2)))];
      const isBelow = Math.max(...y) < 0 && lacking.includes(axes.indexOf(axis));
      const values = isBelow ? [] : axis.between(Math.min(...y), Math.max(...y));
      changeLists("brush", { [axis.field.key]: values.length || isBelow ? values : null }, { page: null });
    },
  };
  const chart = Chart({
    name: "parallel",
    label: "Each trial as a line through its parameters and its result",
    figure,
  });
  return scrolling("Parallel coordinates", h("div", { style: { minWidth: `${110 * axes.length}px` } }, chart));
}

/** @type {(field: Field, levels: Value[]) => Vertical} */
function axisOfLevels(field, levels) {
  const heightAt = (/** @type {number} */ place) => (place + 0.5) / levels.length;
  return {
    field,
    height: (value) => (levelOf(field, value) < 0 ? null : heightAt(levelOf(field, value))),
    between: (low, high) => levels.filter((_, place) => heightAt(place) >= low && heightAt(place) <= high),
    ticks: levels.filter((_, place) => place % Math.ceil(levels.length / 14) === 0),
  };
}

/** A brush that reaches an end is open there, so that it hides no later trial beyond it. @type {(field: Field, feed: Feed) => Vertical} */
function axisOfNumbers(field, { ranked, tuning }) {
  const { parameter } = field;
  const values = [...ranked.map(field.of), parameter?.min, parameter?.max].filter(isNumber).sort((a, b) => a - b);
  const { isLog: wantsLog, outliers } = parameter
    ? { isLog: parameter.log, outliers: undefined }
    : metricAxis(field.name, tuning);
  const isLog = wantsLog && values[0] > 0;
  const spans = () => new Map(values.map((value, at) => [at, [value, value]]));
  const fenced = outliers && !isLog && !setting("outliers") ? withoutOutliers(spans(), outliers) : undefined;
  const ends = fenced ?? [values[0] ?? 0, values.at(-1) ?? 1];
  const [forth, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const [start, span] = [forth(ends[0]), forth(ends[1]) - forth(ends[0])];
  const valueAt = (/** @type {number} */ share) => Number(back(start + share * span).toPrecision(6));
  const round = values.every(Number.isInteger) ? Math.round : Number;
  return {
    field,
    height: (value) => (!isNumber(value) ? null : span ? Math.max(0, Math.min(1, (forth(value) - start) / span)) : 0.5),
    between: (low, high) =>
      low <= 0 && high >= 1 ? [] : [low <= 0 ? null : valueAt(low), high >= 1 ? null : valueAt(high)],
    ticks: values.length ? [...new Set([0, 0.25, 0.5, 0.75, 1].map((share) => round(valueAt(share))))] : [],
    note: fenced
      ? `Outliers of ${field.label} are drawn at the end of its axis.`
      : wantsLog && !isLog
        ? `${field.label} reaches 0, so its axis is linear.`
        : undefined,
  };
}

/** @type {(x: number, y: number | null, text: string) => object} */
function label(x, y, text) {
  const style = { xanchor: "left", xshift: 2, showarrow: false, bgcolor: themed("--card"), font: { size: 11 } };
  return { x, y, text: inert(text, 200), opacity: 0.9, ...style };
}

/** Returns as many digits as keep the values apart. @type {(values: Value[]) => number} */
const digitsFor = (values) => (new Set(values.map((value) => show(value, 3))).size < values.length ? 6 : 3);

/** @type {(axis: Vertical, x: number) => object[]} */
function tickLabels({ ticks, height, field }, x) {
  return shortenAll(
    ticks.map((value) => (field.levels ? labelOf(value) : show(value, digitsFor(ticks)))),
    16,
  ).map((text, at) => label(x, height(ticks[at]), text));
}

/** @type {(axis: Vertical, x: number, kept?: Value[]) => object[]} */
function brushMarks(axis, x, kept = []) {
  const heights = kept.map((value, end) => axis.height(value) ?? end);
  const [y0, y1] = [Math.min(...heights) - 0.01, Math.max(...heights) + 0.01];
  return kept.length ? [{ type: "line", x0: x, x1: x, y0, y1, line: { color: themed("--ink"), width: 6 } }] : [];
}
