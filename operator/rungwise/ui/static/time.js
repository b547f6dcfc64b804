// The tab on where the time went, and why trials failed.

import { trialLink } from "./address.js";
import { timeAxis } from "./axes.js";
import { Chart, themed } from "./chart.js";
import { byState } from "./colours.js";
import { useAnalysis } from "./feed.js";
import { count, inert, percent } from "./format.js";
import { card, component, h, meter, note, once, table, wideCard } from "./view.js";

const MOST_LINKS = 30;

export const TimeTab = component((/** @type {() => Selected} */ given) => {
  const loaded = useAnalysis(() => given().feed, "time");
  return () =>
    once(loaded, (found) => [
      wideCard(found.usesGpus ? "GPU timeline" : "Timeline", timeline(given().feed, found)),
      card(
        `Where the ${found.usesGpus ? "GPU" : "running"} time went`,
        spentTable(found),
        found.remarks.map((each) => h("p", {}, each)),
      ),
      card("Failures", failureTable(found)),
    ]);
});

/** @type {(feed: Feed, found: Analyses["time"]) => Child} */
function timeline(feed, { bars, unit, attempts }) {
  if (!bars.length) return note("No trial has run yet.");
  const byTrial = Map.groupBy(bars, (bar) => bar.index);
  const data = byState(
    feed,
    [...feed.rows.values()].filter((row) => byTrial.has(row.index)),
  ).map(([name, color, rows]) => {
    const own = rows.flatMap((row) => byTrial.get(row.index) ?? []);
    return {
      name,
      type: "bar",
      orientation: "h",
      width: 0.8,
      base: own.map((bar) => bar.start),
      x: own.map((bar) => bar.end - bar.start),
      y: own.map((bar) => bar.lane),
      customdata: own.map((bar) => bar.index),
      hovertext: own.map(
        (bar) => `Trial ${bar.index}${bar.node ? ` on ${inert(bar.node)}` : ""}<br>${inert(bar.outcome)}`,
      ),
      hoverinfo: "text",
      marker: { color, line: { color: themed("--card"), width: bars.length < 300 ? 1 : 0 } },
    };
  });
  const lanes = Math.max(...bars.map((bar) => bar.lane));
  const options = { range: [lanes + 0.6, 0.4], dtick: Math.ceil(lanes / 10), showgrid: false };
  const notes = [
    bars.length < attempts &&
      `This draws ${bars.length} of ${count(attempts, "attempt")}: the latest that started to run.`,
  ];
  const figure = {
    data,
    x: timeAxis(unit),
    y: { key: "lanes", label: "trials at a time", options },
    layout: { barmode: "overlay" },
    notes,
  };
  return Chart({ name: "timeline", label: "When each attempt ran", figure });
}

/** @param {Analyses["time"]} found */
function spentTable({ spent }) {
  if (!spent.length) return note("None has been used yet.");
  const rows = spent.map(({ on, trials, time, share, startup }) => [
    on,
    trials,
    time,
    [meter(share, on), ` ${percent(share)}`],
    startup,
  ]);
  return table("Time by outcome", ["Outcome", "Trials", "Time", "Share", "Of it start-up"], rows);
}

/** @param {Analyses["time"]} found */
function failureTable({ failures }) {
  const rows = failures.map(({ reason, message, trials }) => {
    const links = trials.slice(-MOST_LINKS).map((index) => [trialLink(index), " "]);
    const earlier = trials.length > MOST_LINKS && `and ${trials.length - MOST_LINKS} earlier`;
    return [
      h("span.prose", {}, h("b", {}, reason), h("br"), message),
      trials.length,
      h("span.wrapping", {}, links, earlier),
    ];
  });
  return rows.length
    ? table("Failures", ["Cause, with the latest message", "Count", "Trials"], rows)
    : note("No trial has failed.");
}
