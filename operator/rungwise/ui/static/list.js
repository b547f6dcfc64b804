// The list of Tunings.

import { link, linkHere, listed, tick } from "./address.js";
import { every, useResource } from "./api.js";
import { count, isNumber, percent, shorten, show } from "./format.js";
import { badge, component, controls, h, meter, once, table, useSteadyOrder, wideCard } from "./view.js";

const HEADER = ["", "Name", "Best", "State", "Trials", "Budget", "Age", "Needs attention"];
const keyOf = (/** @type {Listed} */ each) => `${each.namespace}/${each.name}`;

export const TuningList = component(() => {
  /** @type {Loaded<{place: string, tunings: Listed[]}>} */
  const loaded = useResource(
    () => "tunings",
    () => every(2),
  );
  const steady = useSteadyOrder(
    () => (loaded.value?.tunings ?? []).toSorted((a, b) => b.created - a.created).map(keyOf),
    () => null,
  );

  /** @param {NonNullable<typeof loaded.value>} found */
  function draw({ place, tunings }) {
    if (!tunings.length)
      return wideCard(`No Tuning ${place}`, h("p", {}, "Start one with `rungwise run FILE`, and it appears here."));
    const [byKey, hasNamespaces] = [
      Map.groupBy(tunings, keyOf),
      new Set(tunings.map((each) => each.namespace)).size > 1,
    ];
    const rows = steady
      .order()
      .flatMap((key) => byKey.get(key) ?? [])
      .map((each) => cellsOf(each, hasNamespaces));
    return wideCard(
      `${count(tunings.length, "Tuning")} ${place}`,
      h("div", steady.listeners, table("Tunings", HEADER, rows)),
      listed("picked").length > 1 &&
        controls(linkHere("Compare the ticked Tunings", { compare: 1 }, { class: "button" })),
    );
  }

  return () => [h("h1", {}, "Tunings"), once(loaded, draw)];
});

/** @type {(each: Listed, hasNamespaces: boolean) => Child[]} */
function cellsOf(each, hasNamespaces) {
  const key = keyOf(each);
  const progress = each.total
    ? [meter(each.done / each.total, "Trials ended"), ` ${each.done} of ${each.total}`]
    : each.done;
  return [
    tick(key, `Compare ${each.name}`),
    link(hasNamespaces ? key : each.name, { tuning: key }, { key, class: "name" }),
    isNumber(each.best) && [show(each.best), h("span.note", {}, ` ${shorten(each.metric, 30)}`)],
    badge(each.phase),
    [progress, each.failed > 0 && h("span.problem", {}, `, ${each.failed} failed`)],
    isNumber(each.budget) && [meter(each.budget, "Budget used"), ` ${percent(each.budget)}`],
    each.age,
    h(
      "span.prose",
      {},
      each.blocker,
      each.warnings > 0 && h("span.warning-count", {}, ` ${count(each.warnings, "warning")}`),
    ),
  ];
}
