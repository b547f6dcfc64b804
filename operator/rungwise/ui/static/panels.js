// Learning curves, with a panel for each chosen metric.

import { change, menu, setting, toggle } from "./address.js";
import { connection, saved } from "./api.js";
import { metricAxis } from "./axes.js";
import { Chart, resultOf, themed } from "./chart.js";
import { useCurves } from "./feed.js";
import { count, inert, isNumber, show } from "./format.js";
import { card, component, h, inputOf, note, once } from "./view.js";

const USUAL_PANELS = 5;
const MOST_SMOOTHING = 0.99;

/** @typedef {{groups: Group<Source>[], tuning?: Tuning, rungs?: Rung[]}} Subject */

/** Returns the controls and the panels. Related metrics stay side by side. @type {(families: string[][], subject: Subject) => [Child, Child]} */
export function panels(families, subject) {
  const names = families.flat();
  const [metricMenu, chosen] = menu(
    "Metrics",
    names.map((name) => [name, name]),
    names.slice(0, USUAL_PANELS),
  );
  const onInput = (/** @type {Event} */ event) => change({ smooth: Number(inputOf(event).value) || null });
  const slider = h("input", { type: "range", min: 0, max: MOST_SMOOTHING, step: 0.01, value: smoothing(), onInput });
  const scales = [toggle("Log steps", "logx"), toggle("Log values", "logy"), toggle("Show outliers", "outliers")];
  const shown = families
    .map((family) => family.filter((name) => chosen.includes(name)))
    .filter((family) => family.length);
  const drawn = shown.map((family) => {
    const members = family.map((metric) => Panel({ ...subject, metric }, metric));
    return h("div.family", { key: family[0], style: { "--members": family.length } }, members);
  });
  return [[metricMenu, h("label", {}, "Smoothing ", slider), scales], drawn];
}

const smoothing = () => Math.max(0, Math.min(MOST_SMOOTHING, Number(setting("smooth")) || 0));

/** This is an exponential moving average of all the reports, also of a thinned curve. @type {(curve: Curve) => Curve["y"]} */
function smoothed({ y, stretches }) {
  let [sum, weight] = [0, 0];
  return y.map((value, at) => {
    if (value === null || !smoothing()) return value;
    const [mean, reports] = stretches?.[at] ?? [value, 1];
    const memory = smoothing() ** reports;
    [sum, weight] = [memory * sum + (1 - memory) * (mean ?? value), memory * weight + (1 - memory)];
    return sum / weight;
  });
}

const Panel = component((/** @type {() => Subject & {metric: string}} */ given) => {
  const sources = () => given().groups.flatMap((group) => group[2]);
  const loaded = useCurves(sources, given().metric);

  /** @param {NonNullable<typeof loaded.value>} curveOf */
  function draw(curveOf) {
    const { groups, metric, tuning, rungs = [] } = given();
    const curves = sources().flatMap(({ path, index }) => curveOf(path, index) ?? []);
    if (!curves.length) return note(sources().length ? "There is no curve of it." : "No trial matches the filter.");
    const isObjective = metric === tuning?.metric;
    const data = groups.flatMap((group) => traces(group, curveOf, metric, isObjective));
    /** @type {Figure} */
    const figure = {
      data: [...data, ...(isObjective ? cutoffs(rungs) : [])],
      x: { key: "step", label: "step", isLog: Boolean(setting("logx")) },
      y: { ...metricAxis(metric, tuning), options: { title: null } },
      layout: { showlegend: false },
      notes: omissions(curves, sources().length),
    };
    return Chart({ name: metric, label: `${metric} against the step`, figure });
  }

  let [drawnFrom, drawn] = [loaded.value, /** @type {Child} */ (null)];
  return () => {
    // Newer curves are on their way, and drawing the old ones again would hold them up.
    const isWaiting = loaded.isDue && loaded.value === drawnFrom && connection.value === "up";
    if (!(drawn && isWaiting)) [drawnFrom, drawn] = [loaded.value, once(loaded, draw)];
    return card(given().metric, h("div.panel", {}, drawn));
  };
});

/** @type {(curves: Curve[], wanted: number) => (string | false)[]} */
function omissions(curves, wanted) {
  const notFinite = curves.filter((curve) => curve.notFinite).length;
  return [
    curves.some((curve) => curve.points > curve.x.length) &&
      "Long curves are thinned to their highest and lowest points. Filter to a few trials for more detail.",
    curves.some((curve) => curve.mayLackPoints) &&
      "A cluster thins long curves, which can lose a spike. The archive has every report.",
    notFinite > 0 && `NaN or infinite values are left out of ${count(notFinite, "curve")}.`,
    wanted > curves.length &&
      `${saved ? "The report has no" : "No"} curve of it for ${count(wanted - curves.length, "trial")}.`,
  ];
}

/**
 * All curves of a group are one line with gaps, which is many times faster to draw. A dot marks the end of each.
 * @type {(group: Group<Source>, curveOf: (path: string, index: number) => Curve | undefined, metric: string, isObjective: boolean) => Trace[]}
 */
function traces([name, color, sources], curveOf, metric, isObjective) {
  const empty = () => /** @type {Required<Pick<Trace, "x" | "y" | "customdata">>} */ ({ x: [], y: [], customdata: [] });
  const [line, ends, remarks] = [empty(), empty(), /** @type {string[]} */ ([])];
  for (const { path, index, row } of sources) {
    const curve = curveOf(path, index);
    if (!curve) continue;
    const [start, values, trial] = [branchPoint(path, row, curveOf), smoothed(curve), row ? index : null];
    line.x.push(...start.slice(0, 1), ...curve.x, null);
    line.y.push(...start.slice(1), ...values, null);
    while (line.customdata.length < line.x.length) line.customdata.push(trial);
    const last = values.findLastIndex(isNumber);
    ends.x.push(curve.x[last]);
    ends.y.push(values[last]);
    ends.customdata.push(trial);
    const result = isObjective && row && (row.isClosing || isNumber(row.valueStep)) ? `<br>${resultOf(row)}` : "";
    remarks.push(`${row ? `<br>${inert(row.state)}` : ""}${result}`);
  }
  const who = sources[0].row ? "Trial %{customdata}" : inert(name);
  const label = `${who}<br>${inert(metric)}${smoothing() ? ", smoothed," : ""} %{y:.6~g} at step %{x:.10~g}`;
  const stands = name === "Best" || sources.length === 1;
  const style = { line: { color, width: name === "Best" ? 3 : stands ? 2 : 1.3 }, opacity: stands ? 1 : 0.7 };
  const dot = { marker: { color, size: 6 }, text: remarks, hovertemplate: `${label}%{text}<extra></extra>` };
  return [
    { ...line, ...style, name: inert(name), mode: "lines", hovertemplate: `${label}<extra></extra>` },
    { ...ends, ...dot, name: `${inert(name)}, ends`, mode: "markers", meta: "again" },
  ];
}

/** A clone's curve starts on its parent's. @type {(path: string, row: Row | undefined, curveOf: (path: string, index: number) => Curve | undefined) => (number | null)[]} */
function branchPoint(path, row, curveOf) {
  const [parent, step] = row?.parent ?? [-1, 0];
  const curve = curveOf(path, parent);
  const at = curve?.x.findLastIndex((each) => each <= step) ?? -1;
  return curve && at >= 0 ? [curve.x[at], smoothed(curve)[at]] : [];
}

/** @type {(rungs: Rung[]) => Trace[]} */
function cutoffs(rungs) {
  const known = rungs.filter((rung) => isNumber(rung.cutoff));
  const text = known.map(
    (rung) => `Cut-off at step ${rung.step}: ${show(rung.cutoff)}, among ${count(rung.of, "trial")}`,
  );
  const marker = { symbol: "line-ew-open", size: 20, color: themed("--ink"), line: { width: 3 } };
  const [x, y] = [known.map((rung) => rung.step), known.map((rung) => rung.cutoff)];
  return known.length
    ? [{ name: "Cut-off", mode: "markers", meta: "again", x, y, marker, text, hoverinfo: "text" }]
    : [];
}

/** @type {(feed: Feed, row: Row) => Source} */
export const sourceOf = ({ path }, row) => ({ path, index: row.index, version: row.version, row });
