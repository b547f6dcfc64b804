// The tab on how far the result can be trusted, and what it was traded against.

import { picker, setting, toggle, trialLink } from "./address.js";
import { metricAxis } from "./axes.js";
import { Chart, dots, MOST_POINTS } from "./chart.js";
import { COLOURS, grouped } from "./colours.js";
import { useAnalysis } from "./feed.js";
import { metricField } from "./fields.js";
import { sample } from "./filter.js";
import { isNumber, show } from "./format.js";
import { component, controls, h, meter, note, once, scrolling, table, wideCard } from "./view.js";

const indexIn = (/** @type {string} */ name) => Number(name.split(" ")[0].split("-").at(-1));

/** @type {(label: string, cells: TextTable) => Child} */
const linkedTable = (label, [header, rows]) =>
  table(
    label,
    header,
    rows.map(([name, ...cells]) => [trialLink(indexIn(name), name), ...cells]),
  );

export const ResultTab = component((/** @type {() => Selected} */ given) => {
  const loaded = useAnalysis(() => given().feed, "result");
  return () =>
    once(loaded, (found) => [
      given().feed.tuning.secondary.length > 0 && frontCard(given().feed, found),
      finalistsCard(given().feed.tuning, found),
      earlyRanksCard(found),
      found.schedule &&
        wideCard("The best trial's schedule", scrolling("Schedule", h("pre", {}, found.schedule.join("\n")))),
    ]);
});

/** @type {(feed: Feed, found: Analyses["result"]) => Child} */
function frontCard({ tuning, ranked }, found) {
  const name = tuning.secondary.find((each) => each === setting("against")) ?? tuning.secondary[0];
  const { of: across, key } = metricField(name);
  const isDrawn = (/** @type {Row} */ row) => row.phase === "Succeeded" && !row.repeat && isNumber(across(row));
  const [front, infeasible] = [new Set(tuning.front), new Set(tuning.infeasible)];
  const [others, sampleNote] = sample(
    ranked.filter((row) => isDrawn(row) && !front.has(row.index)),
    MOST_POINTS,
  );
  const rows = [...others, ...ranked.filter((row) => front.has(row.index))];
  const kinds = Object.entries({
    Others: COLOURS.Pruned,
    Infeasible: COLOURS.Failed,
    "Pareto front": COLOURS.Succeeded,
    Best: COLOURS.Best,
  });
  const kindOf = (/** @type {Row} */ { index }) =>
    [true, infeasible.has(index), front.has(index), index === tuning.best?.index].lastIndexOf(true);
  const line = { color: COLOURS.Failed, dash: "dash", width: 1 };
  const bounds = tuning.conditions.filter((each) => each.metric === name);
  const y = metricAxis(tuning.metric, tuning);
  /** @type {Figure} */
  const figure = {
    data: grouped(rows, kinds, kindOf).map((group) => dots(group, across)),
    x: { key, label: name },
    y: { ...y, outliers: y.outliers && { ...y.outliers, spared: tuning.front } },
    layout: {
      shapes: bounds.map(({ bound }) => ({ type: "line", x0: bound, x1: bound, yref: "paper", y0: 0, y1: 1, line })),
    },
    notes: [sampleNote],
  };
  const against = picker(
    "Against",
    "against",
    tuning.secondary.map((each) => [each, each]),
    name,
  );
  return wideCard(
    "Trade-offs",
    controls(tuning.secondary.length > 1 && against, toggle("Log values", "logy"), toggle("Show outliers", "outliers")),
    rows.length
      ? Chart({ name: "front", label: `The objective against ${name}`, figure })
      : note("No trial has run to the end yet."),
    found.front[1].length > 0 && linkedTable("Pareto front", found.front),
  );
}

/** @type {(tuning: Tuning, found: Analyses["result"]) => Child} */
function finalistsCard(tuning, { finalists, confirmation, verdict }) {
  if (!finalists.length) {
    return wideCard(
      "Finalists",
      note(
        "No finalist has been run again. The best of many single runs is partly luck: spec.confirm repeats the best few with fresh seeds.",
      ),
    );
  }
  const x = [...finalists.keys()];
  const ticktext = finalists.map((each) => (each.baseline ? "baseline" : `trial ${indexIn(each.trial)}`));
  const common = {
    x,
    mode: "markers",
    customdata: finalists.map((each) => indexIn(each.trial)),
    hovertemplate: "%{y:.6~g}",
  };
  const error_y = {
    array: finalists.map(({ high, mean }) => Number(high) - Number(mean) || 0),
    color: COLOURS.Succeeded,
  };
  const means = { name: "Mean of fresh runs, 95% interval", y: finalists.map((each) => each.mean), error_y };
  const single = { name: "In the search", y: finalists.map((each) => each.searchValue) };
  /** @type {Figure} */
  const figure = {
    data: [
      { ...common, ...means, marker: { color: COLOURS.Succeeded, size: 10 } },
      { ...common, ...single, marker: { color: COLOURS.Best, size: 9, symbol: "x" } },
    ],
    x: { key: "finalists", label: "", options: { tickvals: x, ticktext, range: [-0.5, x.length - 0.5] } },
    y: { key: "means", label: tuning.metric },
  };
  return wideCard(
    "Finalists",
    h("p", {}, verdict),
    Chart({ name: "finalists", label: "The finalists' means", figure }),
    linkedTable("Finalists", confirmation),
  );
}

/** @param {Analyses["result"]} found */
function earlyRanksCard({ earlyRanks }) {
  const title = "Did early ranks predict final ones?";
  if (!earlyRanks.length)
    return wideCard(title, note("It takes 5 trials that reported along the way and ran to the end."));
  const rows = earlyRanks.map((each) => [
    show(each.step),
    [meter(Math.max(0, each.correlation), "Rank correlation"), ` ${each.correlation.toFixed(2)}`],
    each.winner_rank ? `${each.winner_rank} of ${each.trials}` : "not among them",
  ]);
  return wideCard(
    title,
    table(title, ["Step", "Rank correlation with the end", "The winner's rank there"], rows),
    note(
      "Near 1, pruning at that step is safe. Near 0, it is a guess: start the rungs later. Only trials that ran to the end can be counted, and pruning leaves similar ones, which lowers the figure.",
    ),
  );
}
