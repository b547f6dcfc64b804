// Numbers and names as text.

/** @param {unknown} value @returns {value is number} */
export const isNumber = (value) => Number.isFinite(value);

/** @type {(amount: number, noun: string) => string} */
export const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @type {<T>(object: Record<string, T>, key: string) => T | undefined} */
export const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

/** A long name loses its middle. @type {(text: string, most: number) => string} */
export function shorten(text, most) {
  const head = Math.floor(most / 3);
  return text.length > most ? `${text.slice(0, head)}…${text.slice(head + 1 - most)}` : text;
}

/** Shortens names, but never two of them to the same text. @type {(names: string[], most: number) => string[]} */
export function shortenAll(names, most) {
  const short = names.map((name) => shorten(name, most));
  return new Set(short).size < new Set(names).size ? shortenAll(names, 2 * most) : short;
}

/** @type {(value: Value | undefined, digits?: number) => string} */
export function show(value, digits = 6) {
  if (typeof value === "object") return JSON.stringify(value);
  if (!isNumber(value) || Number.isSafeInteger(value)) return String(value ?? "");
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e6 ? rounded.toExponential() : String(rounded);
}

/** Spells out control characters, and those that reverse the text after them. @param {string} text */
export function visible(text) {
  const hidden = /[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu;
  return text.replace(hidden, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Plotly reads some HTML tags in its labels, and `%{` in its templates. @param {string} text */
export function inert(text, most = 60) {
  return shorten(visible(text), most).replace(/[&<>{]/g, (each) => `&#${each.charCodeAt(0)};`);
}
