// Groups trials by what colours them.

import { setting } from "./address.js";
import { labelOf, levelOf, searched } from "./fields.js";
import { isNumber, shortenAll, show } from "./format.js";
import { h } from "./view.js";

/** @type {Record<string, string>} */
export const COLOURS = {
  "Before the restart": "#cfc6b8",
  Pruned: "#97a1b1",
  Cancelled: "#b5a48c",
  Stopped: "#8c6d4f",
  Failed: "#d63d4d",
  Paused: "#a267d6",
  Pending: "#c9a400",
  Succeeded: "#2f74d0",
  Running: "#13a187",
  Best: "#ec8600",
};
export const SERIES = ["#2f74d0", "#ec8600", "#13a187", "#a267d6", "#d63d4d", "#8c6d4f", "#e377c2", "#17becf"];
const LOW_TO_HIGH = ["#7b52c9", "#2f74d0", "#13a187", "#b3a800", "#e2571b"];

/** @type {[share: number, name: string, colour: string][]} */
const RANK_BANDS = [
  [0.1, "Best 10%", COLOURS.Best],
  [0.3, "Best 30%", COLOURS.Succeeded],
  [1, "The rest", COLOURS.Pruned],
];

/** @type {(rows: Row[], legend: string[][], placeOf: (row: Row) => number) => Group<Row>[]} */
export function grouped(rows, legend, placeOf) {
  const members = Map.groupBy(rows, placeOf);
  /** @type {Group<Row>[]} */
  const groups = legend.map(([name, colour], place) => [name, colour, members.get(place) ?? []]);
  return groups.filter((group) => group[2].length);
}

/** The best comes last, so that it is drawn on top. @type {(feed: Feed, rows: Row[]) => Group<Row>[]} */
export function byState({ tuning }, rows) {
  const names = Object.keys(COLOURS);
  return grouped(rows, Object.entries(COLOURS), (row) =>
    names.indexOf(
      row.index === tuning.best?.index ? "Best" : row.index < tuning.firstIndex ? "Before the restart" : row.phase,
    ),
  );
}

/** @type {(feed: Feed, rows: Row[]) => Group<Row>[]} */
export function byRank({ ranked }, rows) {
  const bandOf = (/** @type {Row} */ row) =>
    RANK_BANDS.findIndex(([share]) => share === 1 || row.rank <= Math.ceil(share * ranked.length));
  return grouped(
    rows,
    RANK_BANDS.map(([, ...entry]) => entry),
    bandOf,
  ).reverse();
}

/** Groups by the parameter that the address names, or else by state. @type {(selected: Selected, rows: Row[]) => Group<Row>[]} */
export function byChosenColour({ feed, fields }, rows) {
  const field = searched(fields).find((each) => each.name === setting("colour"));
  if (!field) return byState(feed, rows);
  const { legend, placeOf } = field.levels ? levelsOf(field, field.levels) : bandsOf(field);
  return grouped(rows, [["not used", COLOURS.Pruned], ...legend], (row) => 1 + placeOf(field.of(row)));
}

/** @type {(field: Field, levels: Value[]) => {legend: string[][], placeOf(value: unknown): number}} */
function levelsOf(field, levels) {
  const names = shortenAll(levels.map(labelOf), 30);
  const colour = (/** @type {number} */ at) => SERIES[at] ?? `hsl(${Math.round(at * 137.5) % 360}, 55%, 50%)`;
  return { legend: names.map((name, at) => [name, colour(at)]), placeOf: (value) => levelOf(field, value) };
}

/** @type {(field: Field) => {legend: string[][], placeOf(value: unknown): number}} */
function bandsOf({ parameter }) {
  const { min = 0, max = 1, log } = parameter ?? {};
  const [forth, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const edge = (/** @type {number} */ at) =>
    Number(back(forth(min) + ((forth(max) - forth(min)) * at) / LOW_TO_HIGH.length).toPrecision(3));
  const last = LOW_TO_HIGH.length - 1;
  const name = (/** @type {number} */ at) =>
    at === 0
      ? `under ${show(edge(1))}`
      : at === last
        ? `from ${show(edge(at))}`
        : `${show(edge(at))} to ${show(edge(at + 1))}`;
  return {
    legend: LOW_TO_HIGH.map((colour, at) => [name(at), colour]),
    placeOf: (value) => (isNumber(value) ? LOW_TO_HIGH.findLastIndex((_, at) => at === 0 || value >= edge(at)) : -1),
  };
}

/** @type {(groups: Group<unknown>[], ...more: Child[]) => Child} */
export function legend(groups, ...more) {
  const entries = groups.map(([name, colour]) => h("span.badge", { style: { "--colour": colour } }, name));
  return h("div.controls.wide.note", { role: "group", "aria-label": "Legend" }, entries, more);
}
