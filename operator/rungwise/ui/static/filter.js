// Which trials the filter and the brushes let through.

import { change, changeLists, listed, lists, setting, toggle } from "./address.js";
import { parse } from "./expression.js";
import { fieldsOf, labelOf, levelOf, objectiveField, STATES } from "./fields.js";
import { count, isNumber, own, shorten, show } from "./format.js";
import { Unreadable } from "./operators.js";
import { button, h, inputOf } from "./view.js";

/** @param {Feed} feed */
const inView = ({ ranked, earlier }) => (setting("earlier") ? [...ranked, ...earlier] : ranked);

/** The rows are in order of rank. A filter that cannot be read hides none. @type {(feed: Feed) => Selected} */
export function select(feed) {
  const fields = fieldsOf(feed);
  const brushed = brushes(fields).reduce((rows, [field, kept]) => rows.filter(brushTest(field, kept)), inView(feed));
  const text = setting("filter");
  try {
    const test = text && parse(text, vocabulary(feed, fields));
    return { feed, fields, rows: test ? brushed.filter((row) => test.of(row)) : brushed };
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    return { feed, fields, rows: brushed, problem: error.message };
  }
}

/** Of two meanings of a word, the later one holds. @type {(feed: Feed, fields: Field[]) => Map<string, Term>} */
function vocabulary({ tuning, ranked }, fields) {
  /** @type {Map<string, Term>} */
  const words = new Map();
  /** @type {(word: string, of: Term["of"]) => void} */
  const addTest = (word, of) => words.set(word, { kind: "test", of });
  /** @type {(word: string, field: Field) => void} */
  const addField = (word, field) => words.set(word, { field, kind: field.kind, of: field.of });

  for (const level of fields.flatMap((field) => (field.parameter && field.levels) || [])) {
    if (typeof level === "string" && /^\p{L}/u.test(level))
      addTest(level, (row) => Object.values(row.params).includes(level));
  }
  for (const reason of new Set(ranked.flatMap((row) => row.reason ?? []))) {
    for (const word of [reason, reason.toLowerCase()]) addTest(word, (row) => row.reason === reason);
  }
  for (const state of STATES)
    for (const word of [state, state.toLowerCase()]) addTest(word, (row) => row.phase === state);
  const [front, infeasible] = [new Set(tuning.front), new Set(tuning.infeasible)];
  addTest("best", (row) => row.index === tuning.best?.index);
  addTest("front", (row) => front.has(row.index));
  addTest("infeasible", (row) => infeasible.has(row.index) || row.reason === "Infeasible");
  addTest("repeat", (row) => Boolean(row.repeat));
  addTest("ticked", (row) => listed("picked").includes(String(row.index)));
  addField("value", objectiveField(tuning));
  for (const kind of ["metrics.", "trial.", "params."]) {
    for (const field of fields.filter((each) => each.key.startsWith(kind))) {
      for (const word of [field.key, field.name, field.label]) addField(word, field);
    }
  }
  return words;
}

/** Each has the kept choices, or the two ends of a range. @type {(fields: Field[]) => [Field, Value[]][]} */
export function brushes(fields) {
  const found = lists("brush");
  return fields.filter((field) => own(found, field.key)).map((field) => [field, found[field.key]]);
}

/** An end that is null is open. An empty brush keeps the trials without a value. @type {(field: Field, kept: Value[]) => (row: Row) => boolean} */
function brushTest(field, kept) {
  if (!kept.length) return (row) => field.of(row) === undefined;
  if (field.levels) {
    const places = kept.map((each) => levelOf(field, each));
    return (row) => places.includes(levelOf(field, field.of(row)));
  }
  const [low, high] = [Number(kept[0] ?? -Infinity), Number(kept[1] ?? Infinity)];
  return (row) => Number(field.of(row)) >= low && Number(field.of(row)) <= high;
}

/** @type {(field: Field, kept: Value[]) => Child} */
function brushChip(field, kept) {
  const ends = [isNumber(kept[0]) && `from ${show(kept[0], 3)}`, isNumber(kept[1]) && `to ${show(kept[1], 3)}`];
  const text = field.levels ? kept.map(labelOf).join(", ") : ends.filter(Boolean).join(" ");
  const remove = () => changeLists("brush", { [field.key]: null }, { page: null });
  return button(`${shorten(`${field.label}: ${text || "no value"}`, 70)} ✕`, remove, {
    "aria-label": `Remove the brush on ${field.label}`,
  });
}

/** @type {(selected: Selected, ...more: Child[]) => Child} */
export function filterBar({ feed, fields, rows, problem }, ...more) {
  const onInput = (/** @type {Event} */ event) => change({ filter: inputOf(event).value, page: null });
  const placeholder = `not pruned and ${shorten(feed.tuning.metric, 20)} < 0.5`;
  const input = h("input", {
    type: "search",
    size: 32,
    value: setting("filter") ?? "",
    placeholder,
    onInput,
    spellcheck: false,
  });
  const all = inView(feed).length;
  return h(
    "div.controls.wide",
    {},
    h("label", {}, "Filter ", input),
    h(
      "span.note",
      { role: "status" },
      rows.length < all && `${rows.length.toLocaleString("en")} of `,
      count(all, "trial"),
    ),
    brushes(fields).map(([field, kept]) => brushChip(field, kept)),
    feed.earlier.length > 0 && toggle(`Show ${count(feed.earlier.length, "trial")} from before the restart`, "earlier"),
    more,
    Boolean(problem) && h("p.problem.line", { role: "alert" }, `The filter is not applied. ${problem}`),
  );
}

/**
 * Returns about `most` rows at most, with a note if that is not all: the running and the ticked ones, the best, and an
 * even spread of the others.
 * @type {(rows: Row[], most: number) => [Row[], string | false]}
 */
export function sample(rows, most) {
  if (rows.length <= most) return [rows, false];
  const [picked, stride] = [listed("picked").map(Number), Math.ceil(rows.length / (0.75 * most))];
  const running = new Set(rows.filter((row) => row.phase === "Running").slice(0, most / 4));
  const drawn = rows.filter(
    (row, at) => at < most / 4 || at % stride === 0 || running.has(row) || picked.includes(row.index),
  );
  return [
    drawn,
    `This draws ${drawn.length} of ${count(rows.length, "trial")}: the best, and a spread of the rest. Filter to see others.`,
  ];
}
