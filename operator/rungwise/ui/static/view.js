// The page's building blocks, on Vue. Users' text only ever becomes text nodes.

import { visible } from "./format.js";

/** `tag` may have classes, as in `p.note`. @type {(tag: string, attributes?: object, ...children: Child[]) => Child} */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return Vue.h(name, Vue.mergeProps(classes.length ? { class: classes } : {}, { ...attributes }), children.map(asText));
}

/** @type {(child: Child) => Child} */
function asText(child) {
  if (Array.isArray(child)) return child.map(asText);
  return typeof child === "string" ? visible(child) : child;
}

/**
 * Makes a part of the page that has a state of its own. A new `key` starts that afresh.
 * @template P
 * @param {(given: () => P) => () => Child} setup
 * @returns {(given: P, key?: string | number) => Child}
 */
export function component(setup) {
  const defined = Vue.defineComponent({ props: ["given"], setup: (props) => setup(() => props.given) });
  return (given, key) => Vue.h(defined, { given, key });
}

/** @param {Child[]} text */
export const note = (...text) => h("p.note", {}, text);

/** @param {Child[]} text */
export const warning = (...text) => h("p.warning", {}, text);

/** @param {Child[]} content */
export const controls = (...content) => h("div.controls", {}, content);

/** @type {(title: string, ...content: Child[]) => Child} */
export const card = (title, ...content) => h("section", { "aria-label": title }, h("h2", {}, title), content);

/** @type {(title: string, ...content: Child[]) => Child} */
export const wideCard = (title, ...content) => h("section.wide", { "aria-label": title }, h("h2", {}, title), content);

/** @type {(label: string, onClick: (event: MouseEvent) => unknown, attributes?: object) => Child} */
export const button = (label, onClick, attributes) => h("button", { type: "button", onClick, ...attributes }, label);

/** @param {string} phase */
export const badge = (phase, label = phase) => h(`span.badge.${phase}`, {}, label);

/** @type {(share: number, label: string) => Child} */
export const meter = (share, label) => h("progress", { max: 1, value: Math.min(1, share), "aria-label": label });

/** @type {(label: string, content: Child) => Child} */
export const scrolling = (label, content) =>
  h("div.scrolling", { tabindex: 0, role: "group", "aria-label": label }, content);

/** @param {Event} event */
export const inputOf = (event) => /** @type {HTMLInputElement} */ (event.target);

/** @type {(label: string, header: Child[], rows: Child[][]) => Child} */
export function table(label, header, rows) {
  const head = h("tr", {}, ...header.map((cell) => h("th", { scope: "col" }, cell)));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))));
  return scrolling(label, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** Shows what `draw` makes of a value, or why there is none yet. @type {<T>(loaded: Loaded<T>, draw: (value: T) => Child) => Child} */
export function once({ value, error }, draw) {
  return [Boolean(error) && h("p.problem", {}, error), value ? draw(value) : !error && note("Loading…")];
}

/**
 * Keeps rows in their places while the pointer is over them. New ones come last.
 * @template K
 * @param {() => K[]} wanted
 * @param {() => unknown} choice When this changes, the user has asked for another order.
 */
export function useSteadyOrder(wanted, choice) {
  const held = Vue.shallowRef(/** @type {K[] | null} */ (null));
  const order = () => [...new Set([...(held.value ?? []), ...wanted()])];
  Vue.watch(choice, () => (held.value &&= wanted()));
  Vue.watch(wanted, () => (held.value &&= order()));
  const listeners = {
    onPointerenter: (/** @type {PointerEvent} */ event) =>
      (held.value = event.pointerType === "touch" ? null : wanted()),
    onPointerleave: () => (held.value = null),
  };
  return { order, listeners };
}
