// The view lives in the address after the #, so that it can be shared, and Back works.

import { own, shortenAll } from "./format.js";
import { h, inputOf } from "./view.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Changes */

const read = () => new URLSearchParams(location.hash.slice(1));
const current = Vue.shallowRef(read());
addEventListener("hashchange", () => (current.value = read()));

/** @param {string} key */
export const setting = (key) => current.value.get(key);

/** @param {string} key */
export const listed = (key) => setting(key)?.split(",") ?? [];

/** @param {Changes} changes */
export function address(changes, base = current.value) {
  const next = new URLSearchParams(base);
  for (const [key, value] of Object.entries(changes)) {
    if (value || value === 0) next.set(key, String(value));
    else next.delete(key);
  }
  return `#${next.toString().replaceAll("%2F", "/").replaceAll("%2C", ",")}`;
}

/** This is for small adjustments, which Back should skip. @param {Changes} changes */
export function change(changes) {
  history.replaceState(null, "", address(changes));
  current.value = read();
}

/** Reads an object of lists, such as the brushes. @type {(key: string) => Record<string, Value[]>} */
export function lists(key) {
  try {
    return Object.fromEntries(Object.entries(JSON.parse(setting(key) ?? "")).filter(([, each]) => Array.isArray(each)));
  } catch {
    return {};
  }
}

/** @type {(key: string, changes: Record<string, Value[] | null>, others?: Changes) => void} */
export function changeLists(key, changes, others) {
  const kept = Object.entries({ ...lists(key), ...changes }).filter(([, each]) => each);
  change({ ...others, [key]: kept.length ? JSON.stringify(Object.fromEntries(kept)) : null });
}

/** @type {(label: Child, to: Changes, attributes?: object) => Child} */
export const link = (label, to, attributes) =>
  h("a", { href: address(to, new URLSearchParams()), ...attributes }, label);

/** @type {(label: Child, changes: Changes, attributes?: object) => Child} */
export const linkHere = (label, changes, attributes) => h("a", { href: address(changes), ...attributes }, label);

/** @param {number | null} index */
export const trialView = (index) => ({ trial: index, compare: null, attempt: null, pod: null, zoom: null });

/** @type {(index: number, label?: string) => Child} */
export const trialLink = (index, label) => linkHere(label ?? index, trialView(index));

/** @type {(label: string, key: string, options: [value: string, text: string][], chosen: string) => Child} */
export function picker(label, key, options, chosen) {
  const texts = shortenAll(
    options.map(([, text]) => text),
    40,
  );
  const choices = options.map(([value], at) => h("option", { value }, texts[at]));
  const onChange = (/** @type {Event} */ event) => change({ [key]: inputOf(event).value });
  return h("label", {}, `${label} `, h("select", { value: chosen, onChange }, choices));
}

/** @type {(label: string, key: string) => Child} */
export function toggle(label, key) {
  const onChange = (/** @type {Event} */ event) => change({ [key]: inputOf(event).checked && 1 });
  return h("label", {}, h("input", { type: "checkbox", checked: Boolean(setting(key)), onChange }), ` ${label}`);
}

/** This checkbox adds `item` to those that are compared. @type {(item: string, label: string) => Child} */
export function tick(item, label) {
  const [others, checked] = [listed("picked").filter((each) => each !== item), listed("picked").includes(item)];
  const onChange = () => change({ picked: [...others, ...(checked ? [] : [item])].join(",") });
  return h("input", { type: "checkbox", checked, onChange, "aria-label": label });
}

/**
 * Makes a menu for choosing some of many, and returns it with what is chosen.
 * @type {(label: string, options: [value: string, text: string][], usual: string[]) => [Child, string[]]}
 */
export function menu(label, options, usual) {
  const key = label.toLowerCase();
  const wanted = own(lists("show"), key) ?? usual;
  const chosen = options.map(([value]) => value).filter((value) => wanted.includes(value));
  const boxes = options.map(([value, text]) => {
    const checked = chosen.includes(value);
    const next = () => (checked ? chosen.filter((each) => each !== value) : [...chosen, value]);
    const onChange = () => changeLists("show", { [key]: next() });
    return h("label", {}, h("input", { type: "checkbox", checked, onChange }), ` ${text}`);
  });
  const summary = h("summary.button", {}, `${label}: ${chosen.length} of ${options.length}`);
  return [h("details.menu", {}, summary, h("div", { role: "group", "aria-label": label }, boxes)), chosen];
}

addEventListener("pointerdown", ({ target }) => {
  for (const open of document.querySelectorAll("details.menu[open]")) {
    if (!open.contains(/** @type {Node} */ (target))) open.removeAttribute("open");
  }
});
