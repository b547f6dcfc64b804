// The tab of learning curves, with the best result over time.

import { picker, setting } from "./address.js";
import { metricAxis, timeAxis } from "./axes.js";
import { Chart, dots, MOST_CURVES, MOST_POINTS } from "./chart.js";
import { byChosenColour, COLOURS, legend } from "./colours.js";
import { useAnalysis } from "./feed.js";
import { searched } from "./fields.js";
import { filterBar, sample } from "./filter.js";
import { isNumber } from "./format.js";
import { panels, sourceOf } from "./panels.js";
import { TrialTable } from "./table.js";
import { card, component, h, note, once } from "./view.js";

/** @param {Selected} selected */
export function curvesTab(selected) {
  const { feed, fields, rows } = selected;
  const { tuning } = feed;
  const [drawn, sampleNote] = sample(rows, MOST_CURVES);
  /** @type {Group<Source>[]} */
  const groups = byChosenColour(selected, drawn).map(([name, colour, members]) => [
    name,
    colour,
    members.map((row) => sourceOf(feed, row)),
  ]);
  const [options, charts] = panels(tuning.metrics, { groups, tuning, rungs: tuning.rungs });
  /** @type {[string, string][]} */
  const parameters = searched(fields).map(({ name }) => [name, name]);
  const hasCurves = feed.ranked.some((row) => row.step || (!row.isClosing && row.phase !== "Failed"));
  const cutoff = tuning.rungs.some((rung) => isNumber(rung.cutoff)) && h("span", {}, h("b.ink", {}, "━ "), "Cut-off");
  return [
    filterBar(
      selected,
      picker("Colour by", "colour", [["", "state"], ...parameters], setting("colour") ?? ""),
      options,
    ),
    legend(groups, cutoff, sampleNote),
    h("div.panels.wide", {}, hasCurves && charts, h("div.family", {}, Progress(selected))),
    TrialTable(selected),
  ];
}

const Progress = component((/** @type {() => Selected} */ given) => {
  const loaded = useAnalysis(() => given().feed, "progress");

  /** @param {Analyses["progress"]} progress */
  function draw({ unit, ended, records }) {
    const [times, { tuning }] = [new Map(ended), given().feed];
    const [rows, sampleNote] = sample(
      given().rows.filter((row) => times.has(row.index) && isNumber(row.value)),
      MOST_POINTS,
    );
    if (!rows.length) return note("No trial has ended with a result yet.");
    const [x, y] = [records.map((each) => each[0]), records.map((each) => each[1])];
    /** @type {Trace} */
    const best = {
      name: "Best so far",
      mode: "lines",
      meta: "again",
      x,
      y,
      line: { shape: "hv", color: COLOURS.Best },
      hoverinfo: "skip",
    };
    const data = [best, ...byChosenColour(given(), rows).map((group) => dots(group, (row) => times.get(row.index)))];
    const axes = { x: timeAxis(unit), y: metricAxis(tuning.metric, tuning) };
    const figure = { data, ...axes, layout: { showlegend: false }, notes: [sampleNote] };
    return Chart({ name: "progress", label: "Each trial's result against the time at which it ended", figure });
  }

  return () => card("Results over time, and the best so far", h("div.panel", {}, once(loaded, draw)));
});
