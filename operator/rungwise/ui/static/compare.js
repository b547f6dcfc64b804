// Trials, or Tunings, side by side.

import { link, listed, trialLink } from "./address.js";
import { every, pathOf, request, useResource } from "./api.js";
import { legend, SERIES } from "./colours.js";
import { own } from "./format.js";
import { panels, sourceOf } from "./panels.js";
import { component, h, once, table, warning, wideCard } from "./view.js";

const MOST_COMPARED = 8;

/** Rows that differ stand out. @type {(names: Child[], rows: string[][], families: string[][], subject: import("./panels.js").Subject) => Child} */
function sideBySide(names, rows, families, subject) {
  const [options, charts] = panels(families, subject);
  const marked = rows.map(([key, ...cells]) => [
    new Set(cells).size > 1 ? h("b", {}, key) : h("span.note", {}, key),
    ...cells.map((cell) => h("span.wrapping", {}, cell)),
  ]);
  return h(
    "div.cards",
    {},
    h("div.controls.wide", {}, options),
    legend(subject.groups),
    h("div.panels.wide", {}, charts),
    wideCard("Side by side", table("Side by side", ["", ...names], marked)),
  );
}

export const TrialsCompared = component((/** @type {() => Feed} */ feed) => {
  const rows = () => listed("picked").flatMap((index) => feed().rows.get(Number(index)) ?? []);
  const paths = () =>
    rows()
      .slice(0, MOST_COMPARED)
      .map((row) => `${feed().path}/trials/${row.index}`);
  /** @type {Loaded<Detail[]>} */
  const loaded = useResource(
    () => paths().join(),
    () => feed().cursor,
    300,
    () => Promise.all(paths().map((path) => request(path))),
  );

  /** @param {Detail[]} details */
  function draw(details) {
    const keys = [...new Set(details.flatMap((each) => Object.keys(each.facts)))];
    const facts = keys.map((key) => [key, ...details.map((each) => own(each.facts, key) ?? "")]);
    const names = rows().map((row) => trialLink(row.index, `Trial ${row.index}`));
    /** @type {Group<Source>[]} */
    const groups = rows().map((row, at) => [`Trial ${row.index}`, SERIES[at], [sourceOf(feed(), row)]]);
    return sideBySide(
      names,
      facts.filter((cells) => cells.slice(1).some(Boolean)),
      feed().tuning.metrics,
      { groups, tuning: feed().tuning },
    );
  }

  return () => [
    h("h1", {}, "Trials compared"),
    rows().length && rows().length <= MOST_COMPARED
      ? once(loaded, draw)
      : h("p.problem", {}, `Tick from 2 to ${MOST_COMPARED} trials to compare them.`),
  ];
});

export const TuningsCompared = component((/** @type {() => string[]} */ keys) => {
  /** @type {Loaded<Comparison>} */
  const loaded = useResource(
    () => `comparison?${new URLSearchParams(keys().map((key) => ["tuning", key]))}`,
    () => every(5),
  );

  /** @param {Comparison} comparison */
  function draw({ table: [header, rows], caveats, metrics, leaders }) {
    /** @type {Group<Source>[]} */
    const groups = leaders.map(({ key, name, index, version }, at) => [
      `${name}, trial ${index}`,
      SERIES[at % SERIES.length],
      [{ path: pathOf(key), index, version }],
    ]);
    const names = header
      .slice(1)
      .map((name) => link(name, { tuning: leaders.find((each) => each.name === name)?.key }));
    return [caveats.map((each) => warning(each)), sideBySide(names, rows, metrics, { groups })];
  }

  return () => [h("h1", {}, "Tunings compared"), once(loaded, draw)];
});
