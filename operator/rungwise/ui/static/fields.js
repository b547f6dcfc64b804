// What each trial has that can be shown, sorted and filtered.

import { isNumber, own, show } from "./format.js";

export const STATES = ["Pending", "Running", "Paused", "Stopped", "Succeeded", "Pruned", "Failed", "Cancelled"];

/** @type {(name: string, kind: Field["kind"], of: Field["of"], levels?: Value[]) => Field} */
function builtIn(name, kind, of, levels) {
  return { key: `trial.${name}`, name, label: name[0].toUpperCase() + name.slice(1), kind, of, levels };
}

/** @type {(tuning: Tuning) => Field} */
export const objectiveField = ({ metric }) => ({ ...metricField(metric), of: (row) => row.value });

/** @type {(name: string) => Field} */
export function metricField(name) {
  /** @type {Field["of"]} */
  const of = (row) => (Object.hasOwn(row.metrics, name) ? Number(row.metrics[name]) : undefined);
  return { key: `metrics.${name}`, name, label: name, kind: "number", of };
}

/** @type {(parameter: Parameter, rows: Row[]) => Field} */
function parameterField(parameter, rows) {
  const { name, choices } = parameter;
  /** @type {Field} */
  const field = { key: `params.${name}`, name, label: name, parameter, of: (row) => own(row.params, name) };
  if (isNumber(parameter.min)) return { ...field, kind: "number" };
  const values = [...(choices ?? []), ...rows.map(field.of)].filter((value) => value !== undefined);
  const levels = [...new Map(values.map((value) => [JSON.stringify(value), value])).values()];
  if (levels.every(isNumber)) return { ...field, kind: "number", levels: choices && levels.sort((a, b) => a - b) };
  return { ...field, levels, kind: levels.every((level) => typeof level === "string") ? "text" : undefined };
}

/** Where a parameter and a metric share a name, the metric goes by its key. @type {(feed: Feed) => Field[]} */
export function fieldsOf({ tuning, rows }) {
  const all = [...rows.values()];
  const metrics = new Set([...tuning.secondary, ...tuning.metrics.flat()]);
  if (!tuning.hasEveryReport) for (const row of all) for (const name in row.metrics) metrics.add(name);
  metrics.delete(tuning.metric);
  const fields = [
    builtIn("rank", "number", (row) => (isNumber(row.rank) ? row.rank : undefined)),
    builtIn("trial", "number", (row) => row.index),
    objectiveField(tuning),
    builtIn("state", "text", (row) => row.phase, STATES),
    builtIn("step", "number", (row) => row.valueStep ?? row.step),
    ...tuning.parameters.map((each) => parameterField(each, all)),
    ...[...metrics].map(metricField),
    builtIn("seconds", "number", (row) => row.seconds),
    builtIn("reason", "text", (row) => row.reason ?? "", [...new Set(all.flatMap((row) => row.reason ?? []))]),
    builtIn("why", "text", (row) => row.why ?? ""),
  ];
  const taken = new Set(tuning.parameters.map((each) => each.name));
  const hasNamesake = (/** @type {Field} */ field) => field.key.startsWith("metrics.") && taken.has(field.name);
  return fields.map((field) => (hasNamesake(field) ? { ...field, label: field.key } : field));
}

/** Returns the labels of choices. Text that could pass for another value gets quotes. @param {Value} level */
export const labelOf = (level) =>
  typeof level === "string" && /^(true|false|null|-?[\d.]+(e-?\d+)?)?$/.test(level) ? `"${level}"` : show(level, 17);

/** @param {Field[]} fields */
export const searched = (fields) => fields.filter((field) => field.parameter?.isSearched);

/** Returns -1 for a value that is none of the field's levels. @type {(field: Field, value: unknown) => number} */
export function levelOf({ levels = [] }, value) {
  if (typeof value !== "object") return levels.indexOf(/** @type {Value} */ (value));
  return levels.findIndex((level) => JSON.stringify(level) === JSON.stringify(value));
}
