// A trial's log, which follows its end until the reader scrolls up.

import { picker, setting } from "./address.js";
import { every, saved, useResource } from "./api.js";
import { button, component, controls, h, note, once, wideCard } from "./view.js";

/** @type {(amount: number, first: number) => [string, string][]} */
const numbers = (amount, first) => Array.from({ length: amount }, (_, at) => [String(at + first), String(at + first)]);

export const Log = component((/** @type {() => {path: string, row: Row, detail: Detail}} */ given) => {
  const chosen = () => ({ attempt: setting("attempt") ?? "0", pod: setting("pod") ?? "0" });
  const key = () => `${given().path}/trials/${given().row.index}/log?${new URLSearchParams(chosen())}`;
  /** @type {Loaded<{text: string, notes: string[]}>} */
  const loaded = useResource(key, () => (given().detail.isLive ? every(1) : given().row.version));
  const element = Vue.shallowRef(/** @type {HTMLElement | undefined} */ (undefined));
  // A long log loses its first lines as it grows, which would move the text that is being read.
  const held = Vue.ref(/** @type {string | undefined} */ (undefined));
  const shown = () => held.value ?? loaded.value?.text;
  const follow = () => (held.value = undefined);

  function onScroll() {
    const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = element.value ?? {};
    held.value = scrollHeight - scrollTop - clientHeight > 30 ? shown() : undefined;
  }

  const scrollToEnd = () => held.value === undefined && element.value?.scrollTo(0, element.value.scrollHeight);
  Vue.watch(key, follow);
  Vue.watch([shown, element, held], scrollToEnd, { flush: "post" });

  return () => {
    const { attempts, pods } = given().detail;
    const attributes = { ref: element, onScroll, tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" };
    return wideCard(
      "Log",
      !saved &&
        controls(
          attempts > 1 && picker("Attempt", "attempt", [["0", "latest"], ...numbers(attempts, 1)], chosen().attempt),
          pods > 1 && picker("Pod", "pod", numbers(pods, 0), chosen().pod),
        ),
      once(loaded, ({ text, notes }) => [
        notes.map((each) => note(each)),
        text ? h("pre.log", attributes, shown()) : note("The log is empty."),
        shown() !== text && controls(button("Show the new lines", follow)),
      ]),
    );
  };
});
