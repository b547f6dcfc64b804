// The table of trials.

import { change, linkHere, listed, menu, setting, tick, trialLink } from "./address.js";
import { labelOf } from "./fields.js";
import { isNumber, shortenAll, show } from "./format.js";
import { hovered } from "./highlight.js";
import { badge, button, component, controls, h, note, scrolling, useSteadyOrder } from "./view.js";

const PAGE_ROWS = 50;
const USUAL_METRICS = 3;

/** A missing value comes last, in either direction. @type {(a: Value | undefined, b: Value | undefined, direction: number) => number} */
function compareValues(a, b, direction) {
  if (isNumber(a) && isNumber(b)) return direction * (a - b);
  const kind = (/** @type {unknown} */ value) => (isNumber(value) ? 0 : value === undefined ? 2 : 1);
  return kind(a) - kind(b) || direction * show(a).localeCompare(show(b), "en", { numeric: true });
}

/** @type {(selected: Selected) => string[]} */
function usualColumns({ feed, fields }) {
  const metrics = fields.filter((field) => field.key.startsWith("metrics."));
  const hidden = metrics.slice(1 + Math.max(USUAL_METRICS, feed.tuning.secondary.length));
  const isUsual = (/** @type {Field} */ field) => field.key !== "trial.reason" && field.parameter?.isSearched !== false;
  return fields.filter((field) => isUsual(field) && !hidden.includes(field)).map((field) => field.key);
}

export const TrialTable = component((/** @type {() => Selected} */ given) => {
  const arranged = Vue.computed(() => {
    const [{ fields, rows }, sort] = [given(), setting("sort") ?? ""];
    const sorter = fields.find((field) => field.key === sort.replace(/^-/, "")) ?? fields[0];
    const direction = sort.startsWith("-") ? -1 : 1;
    const pages = Math.ceil(rows.length / PAGE_ROWS);
    const page = Math.max(1, Math.min(pages, Math.floor(Number(setting("page"))) || 1));
    const sorted = rows.toSorted((a, b) => compareValues(sorter.of(a), sorter.of(b), direction));
    return {
      sorter,
      direction,
      page,
      pages,
      indexes: sorted.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map((row) => row.index),
    };
  });
  const steady = useSteadyOrder(
    () => arranged.value.indexes,
    () => ["sort", "page", "filter", "brush"].map(setting).join(),
  );

  /** Under `select: best`, only the objective and the secondary metrics are those of the best step. @param {Field} field */
  function isOfLastStep({ key, name }) {
    const { tuning, ranked } = given().feed;
    const isPaired = name === tuning.metric || tuning.secondary.includes(name);
    return key.startsWith("metrics.") && !isPaired && ranked.some((row) => isNumber(row.valueStep));
  }

  /** @param {Field} field */
  function heading(field) {
    const { sorter, direction } = arranged.value;
    const onClick = () => change({ sort: (field === sorter && direction > 0 ? "-" : "") + field.key, page: null });
    const order = field === sorter ? (direction > 0 ? "ascending" : "descending") : undefined;
    return h(
      "th",
      { scope: "col", "aria-sort": order, "data-column": field.key },
      button(field.label, onClick),
      isOfLastStep(field) && h("div.note", {}, "last step"),
    );
  }

  return () => {
    const [{ feed, fields }, { page, pages }] = [given(), arranged.value];
    const [columnMenu, keys] = menu(
      "Columns",
      fields.map((field) => [field.key, field.label]),
      usualColumns(given()),
    );
    const columns = fields.filter((field) => keys.includes(field.key));
    const rows = steady
      .order()
      .slice(0, PAGE_ROWS)
      .flatMap((index) => feed.rows.get(index) ?? []);
    const cells = columns.map((field) => cellsOf(field, rows, feed.tuning));
    const body = rows.map((row, at) => {
      const own = columns.map(({ key }, column) => h("td", { "data-column": key }, cells[column][at]));
      return TrialRow({ index: row.index, cells: own }, row.index);
    });
    const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }), columns.map(heading)));
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      button(label, () => change({ page: to }), { disabled: to < 1 || to > pages });
    const compare =
      listed("picked").length > 1 &&
      linkHere("Compare the ticked trials", { compare: 1, zoom: null }, { class: "button" });
    return h(
      "section.wide",
      { "aria-label": "Trials" },
      h("div.title", {}, h("h2", {}, "Trials"), controls(compare, columnMenu)),
      rows.length
        ? scrolling("Trials", h("table.trials", steady.listeners, head, h("tbody", {}, body)))
        : note("No trial matches the filter."),
      pages > 1 && controls(turn("Previous", page - 1), `Page ${page} of ${pages}`, turn("Next", page + 1)),
    );
  };
});

const TrialRow = component((/** @type {() => {index: number, cells: Child[]}} */ given) => {
  const isHovered = Vue.computed(() => hovered.value === given().index);
  const [enter, leave] = [() => (hovered.value = given().index), () => (hovered.value = undefined)];
  return () => {
    const { index, cells } = given();
    const marks = { hovered: isHovered.value, ticked: listed("picked").includes(String(index)) };
    const listeners = { onPointerenter: enter, onPointerleave: leave, onFocusin: enter, onFocusout: leave };
    return h("tr", { class: marks, ...listeners }, h("td", {}, tick(String(index), `Compare trial ${index}`)), cells);
  };
});

/** @type {(field: Field, rows: Row[], tuning: Tuning) => Child[]} */
function cellsOf(field, rows, tuning) {
  switch (field.key) {
    case "trial.trial":
      return rows.map((row) => trialLink(row.index));
    case "trial.state":
      return rows.map((row) => [badge(row.phase, row.state), h("span.note", {}, ` ${remarkOn(row, tuning)}`)]);
    case "trial.step":
      return rows.map((row) => [
        show(field.of(row)),
        isNumber(row.valueStep) && h("span.note", {}, ` of ${show(row.step)}`),
      ]);
    case "trial.why":
      return rows.map((row) => h("span", { title: row.why }, row.why));
    default: {
      const texts = rows.map((row) => textOf(field, field.of(row), field.key === `metrics.${tuning.metric}` ? 6 : 4));
      return shortenAll(texts, 32).map((text, at) => h("span", { title: show(field.of(rows[at]), 17) }, text));
    }
  }
}

/** A parameter is never rounded: 0.9999 is not 1. @type {(field: Field, value: Value | undefined, digits: number) => string} */
const textOf = (field, value, digits) =>
  field.parameter && value !== undefined ? labelOf(value) : show(value, digits);

/** @type {(row: Row, tuning: Tuning) => string} */
function remarkOn({ index, repeat }, { best, front, infeasible, firstIndex, means }) {
  if (repeat) return repeat;
  if (index < firstIndex) return "before the restart";
  if (infeasible.includes(index)) return "infeasible";
  const standing = index === best?.index ? "best" : front.includes(index) ? "front" : "";
  return [standing, index in means && `mean of repeats ${show(means[index])}`].filter(Boolean).join(", ");
}
