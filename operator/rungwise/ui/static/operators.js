// What the filter's operators and functions mean. They follow Python's, as `constraints` do.

import { levelOf } from "./fields.js";
import { isNumber, show } from "./format.js";

export class Unreadable extends Error {}

/** @type {(constant: Value) => Term} */
export function constant(constant) {
  const kind = isNumber(constant) ? "number" : typeof constant === "string" ? "text" : undefined;
  return { constant, kind, of: () => constant };
}

/** The result is unknown if a part is. @type {(parts: Term[], combine: (...values: Value[]) => Value | undefined) => Term["of"]} */
export const from = (parts, combine) => (row) => {
  const values = parts.map((part) => part.of(row));
  return values.includes(undefined) ? undefined : combine(.../** @type {Value[]} */ (values));
};

/** @type {Record<string, (...numbers: number[]) => number>} */
export const ARITHMETIC = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "//": (a, b) => Math.floor(decimal(a / b)),
  "%": (a, b) => decimal(a / b - Math.floor(decimal(a / b)), 12) * b,
  "**": (a, b) => a ** b,
};

/** @type {Record<string, (...numbers: number[]) => number>} */
const ON_NUMBERS = {
  abs: Math.abs,
  min: Math.min,
  max: Math.max,
  sum: (...numbers) => numbers.reduce((a, b) => a + b, 0),
  int: Math.trunc,
  float: Number,
  floor: Math.floor,
  ceil: Math.ceil,
  sqrt: Math.sqrt,
  exp: Math.exp,
  log: (number, base = Math.E) => Math.log(number) / Math.log(base),
  log2: Math.log2,
  log10: Math.log10,
  round(number, digits = 0) {
    const scaled = number * 10 ** digits;
    return (Math.abs(scaled % 1) === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled)) / 10 ** digits;
  },
};
export const FUNCTIONS = [...Object.keys(ON_NUMBERS), "len", "str"];

/** So that 0.1 + 0.2 is 0.3. @param {number} number */
function decimal(number, places = Number.NaN) {
  return Number.isInteger(number) ? number : Number(places ? number.toFixed(places) : number.toPrecision(15));
}

/** @type {(name: string, parts: Term[]) => Term} */
export function calculate(name, parts) {
  if (name === "str") return { kind: "text", of: from(parts, (value) => show(value, 17)) };
  if (name === "len") return { kind: "number", of: from(parts, (value) => Object.keys(value ?? 0).length) };
  const text = parts.find((part) => part.kind === "text");
  if (text) throw new Unreadable(`${name} needs numbers, and ${nameOf(text)} is text.`);
  /** @param {Value[]} values */
  function combine(...values) {
    const numbers = ["min", "max", "sum"].includes(name) ? values.flat() : values;
    const result = numbers.every(isNumber) ? (ARITHMETIC[name] ?? ON_NUMBERS[name])(...numbers) : Number.NaN;
    return isNumber(result) ? decimal(result) : undefined;
  }
  return { kind: "number", of: from(parts, combine) };
}

/** @type {(a: Value, b: Value) => boolean} */
const same = (a, b) => (typeof a === "object" ? JSON.stringify(a) === JSON.stringify(b) : a === b);

/** @type {(holds: (a: number, b: number) => boolean) => (a: Value, b: Value) => boolean | undefined} */
const ordered = (holds) => (a, b) =>
  typeof a === typeof b ? holds(/** @type {number} */ (a), /** @type {number} */ (b)) : undefined;

/** @type {(a: Value, b: Value) => boolean} */
const within = (a, b) => (Array.isArray(b) ? b.some((each) => same(a, each)) : show(b).includes(show(a)));

/** @type {Record<string, (a: Value, b: Value) => boolean | undefined>} */
export const COMPARISONS = {
  "<": ordered((a, b) => a < b),
  "<=": ordered((a, b) => a <= b),
  ">": ordered((a, b) => a > b),
  ">=": ordered((a, b) => a >= b),
  "=": same,
  "==": same,
  "!=": (a, b) => !same(a, b),
  in: within,
  "not in": (a, b) => !within(a, b),
};

/** @type {(items: Term[]) => Term} */
export const list = (items) => ({ items, of: from(items, (...values) => values) });

/** @type {(sign: string, left: Term, right: Term) => Term} */
export function compare(sign, left, right) {
  const isEquality = sign.endsWith("=") && !/[<>]/.test(sign);
  if (sign.endsWith("in") && right.items) right = list(right.items.map((item) => asValueOf(left, item)));
  else if (isEquality) [left, right] = [asValueOf(right, left), asValueOf(left, right)];
  else if (!sign.endsWith("in")) checkKinds(left, right);
  else if (right.kind === "number") throw new Unreadable("Write a list after `in`, such as [1, 2].");
  return { kind: "test", of: from([left, right], COMPARISONS[sign]) };
}

/** Beside a field with a list of values, a bare word is one of them. @type {(other: Term, term: Term) => Term} */
function asValueOf(other, term) {
  const { field } = other;
  const given = term.field ? undefined : (term.word ?? term.constant);
  if (field?.levels && given !== undefined) {
    if (levelOf(field, given) >= 0) return constant(given);
    const alike = field.levels.filter((level) => show(level, 17).toLowerCase() === show(given, 17).toLowerCase());
    if (alike.length === 1) return constant(alike[0]);
    const levels = field.levels.slice(0, 20).map((level) => show(level));
    throw new Unreadable(`${field.name} is never ${show(given)}. It can be ${levels.join(", ")}.`);
  }
  if (!other.word || other.field) checkKinds(other, term);
  return term;
}

/** @type {(left: Term, right: Term) => void} */
function checkKinds(left, right) {
  if (left.kind && right.kind && left.kind !== right.kind) {
    throw new Unreadable(`${nameOf(left)} cannot be compared with ${nameOf(right)}.`);
  }
}

/** @param {Term} term */
export const nameOf = (term) => term.word ?? JSON.stringify(term.constant) ?? `a ${term.kind ?? "value"}`;

/** Returns a term that is true or false for a trial. Text alone is looked for in "Why". @type {(term: Term) => Term} */
export function asTest(term) {
  const { constant: given, field } = term;
  if (term.kind === "test" || typeof given === "boolean") return term;
  if (field?.levels?.every((level) => typeof level === "boolean")) return term;
  if (Number.isInteger(given)) return { kind: "test", of: (row) => row.index === given };
  if (typeof given !== "string") throw new Unreadable(`Compare ${nameOf(term)} with something, using <, > or ==.`);
  return { kind: "test", of: (row) => (row.why ?? "").toLowerCase().includes(given.toLowerCase()) };
}

/** As in SQL, one side can settle `or` and `and` though another is unknown. @type {(word: string, parts: Term[]) => Term} */
export function connect(word, parts) {
  const [settles, tests] = [word === "or", parts.map(asTest)];
  /** @type {Term["of"]} */
  function of(row) {
    const values = tests.map((test) => test.of(row));
    return values.includes(settles) ? settles : values.includes(undefined) ? undefined : !settles;
  }
  return { kind: "test", of };
}
