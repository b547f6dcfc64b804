// One trial.

import { useResource } from "./api.js";
import { COLOURS } from "./colours.js";
import { trialForms } from "./forms.js";
import { Log } from "./log.js";
import { panels, sourceOf } from "./panels.js";
import { Steering } from "./steering.js";
import { badge, component, h, note, once, warning, wideCard } from "./view.js";

export const TrialPage = component((/** @type {() => {feed: Feed, row: Row}} */ given) => {
  /** @type {Loaded<Detail>} */
  const loaded = useResource(
    () => `${given().feed.path}/trials/${given().row.index}`,
    () => given().feed.cursor,
    300,
  );

  /** @param {Detail} detail */
  function draw(detail) {
    const { feed, row } = given();
    /** @type {Group<Source>[]} */
    const groups = [[`Trial ${row.index}`, COLOURS.Succeeded, [sourceOf(feed, row)]]];
    const [options, charts] = panels(feed.tuning.metrics, {
      groups,
      tuning: feed.tuning,
      rungs: detail.rungs,
    });
    return [
      detail.remarks.map((each) => h("p", {}, each)),
      h(
        "div.cards",
        {},
        h("div.controls.wide", {}, options),
        h("div.panels.wide", {}, charts),
        wideCard("Details", h("div.columns", {}, detail.sections.map(section))),
        detail.attempts ? Log({ path: feed.path, row, detail }) : wideCard("Log", note("It has not started yet.")),
      ),
    ];
  }

  return () => {
    const { feed, row } = given();
    const title = [h("h1", {}, `Trial ${row.index}`), badge(row.phase, row.state)];
    return [
      Steering({ feed, title, forms: loaded.value ? trialForms(row.index, loaded.value) : {} }),
      once(loaded, draw),
    ];
  };
});

/** @param {string[]} lines */
function section([title, ...lines]) {
  if (!lines.length) return title.startsWith("Warning") ? warning(title) : h("p", {}, title);
  return h("div", {}, h("h3", {}, title), h("pre.lines", {}, lines.map((line) => line.slice(2)).join("\n")));
}
