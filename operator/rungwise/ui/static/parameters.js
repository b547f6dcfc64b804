// The tab on how the parameters bear on the objective.

import { picker, setting, toggle } from "./address.js";
import { metricAxis } from "./axes.js";
import { Chart, dots, MOST_POINTS } from "./chart.js";
import { byRank, byState } from "./colours.js";
import { useAnalysis } from "./feed.js";
import { labelOf, levelOf, searched } from "./fields.js";
import { filterBar, sample } from "./filter.js";
import { count, inert, isNumber, percent, shortenAll } from "./format.js";
import { parallelChart } from "./parallel.js";
import { TrialTable } from "./table.js";
import { card, component, controls, h, meter, note, once, table, wideCard } from "./view.js";

/** @param {Selected} selected */
export function parametersTab(selected) {
  const [all, { feed }] = [searched(selected.fields), selected];
  if (!all.length) return wideCard("No parameter is searched");
  /** @type {[string, string][]} */
  const options = all.map(({ name }) => [name, name]);
  const first = all.find((field) => field.name === setting("x")) ?? all[0];
  const second = all.find((field) => field.name === setting("y")) ?? all.find((field) => field !== first);
  const rows = selected.rows.filter((row) => !row.repeat);
  return [
    filterBar(selected, toggle("Log values", "logy"), toggle("Show outliers", "outliers")),
    wideCard("Parallel coordinates", parallelChart(selected), note("Drag along an axis to keep only those trials.")),
    card(
      "The objective against one parameter",
      controls(picker("Parameter", "x", options, first.name)),
      scatter(feed, rows, first),
    ),
    second &&
      card(
        "Against two",
        controls(picker("Second parameter", "y", options, second.name)),
        scatter(feed, rows, first, second),
      ),
    Importance(feed),
    TrialTable(selected),
  ];
}

/** Returns an axis, and where a row goes on it. @type {(field: Field) => [Axis, (row: Row) => unknown]} */
function axisOf(field) {
  const { key, label, levels, parameter } = field;
  if (!levels) return [{ key, label, isLog: parameter?.log }, field.of];
  const ticktext = shortenAll(levels.map(labelOf), 20).map((each) => inert(each, 200));
  const options = { tickvals: [...levels.keys()], ticktext, range: [-0.5, levels.length - 0.5] };
  // Equal values would hide each other without the jitter.
  return [{ key, label, options }, (row) => levelOf(field, field.of(row)) + 0.3 * (((row.index * 0.618) % 1) - 0.5)];
}

/** Without a second field, the objective takes its place. @type {(feed: Feed, rows: Row[], first: Field, second?: Field) => Child} */
function scatter(feed, rows, first, second) {
  const placed = rows.filter(
    (row) =>
      (second || isNumber(row.value)) && first.of(row) !== undefined && (!second || second.of(row) !== undefined),
  );
  if (!placed.length) return note("No trial has these values.");
  const [[drawn, sampleNote], [x, across]] = [sample(placed, MOST_POINTS), axisOf(first)];
  const [y, up] = second ? axisOf(second) : [metricAxis(feed.tuning.metric, feed.tuning), undefined];
  const data = (second ? byRank : byState)(feed, drawn).map((group) => dots(group, across, up));
  const unused = rows.length - placed.length;
  const notes = [sampleNote, unused > 0 && `Left out, for lack of a value: ${count(unused, "trial")}.`];
  return Chart({
    name: second ? "pair" : "slice",
    label: `${y.label} against ${x.label}`,
    figure: { data, x, y, notes },
  });
}

const Importance = component((/** @type {() => Feed} */ feed) => {
  const loaded = useAnalysis(feed, "parameters");

  /** @param {Analyses["parameters"]} found */
  function draw({ importance, fewestTrials }) {
    if (!importance.length) return note(`It takes ${fewestTrials} ended trials.`);
    const rows = importance.map(({ parameter, share, low, high, trials }) => [
      h("span.wrapping", {}, parameter),
      [meter(share, parameter), ` ${percent(share)}`],
      `${percent(low)} to ${percent(high)}`,
      trials,
    ]);
    return [
      table("Importance", ["Parameter", "Importance", "95% interval", "Trials that use it"], rows),
      note(
        "The share of the whole search's variance that it explains alone. The filter and interactions do not count.",
      ),
    ];
  }

  return () => wideCard("Importance", once(loaded, draw));
});
