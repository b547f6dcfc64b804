// One Tuning: its state, and the tabs under it.

import { linkHere, setting, trialLink } from "./address.js";
import { pathOf } from "./api.js";
import { TrialsCompared } from "./compare.js";
import { curvesTab } from "./curves.js";
import { useFeed } from "./feed.js";
import { select } from "./filter.js";
import { isNumber, own } from "./format.js";
import { tuningForms } from "./forms.js";
import { parametersTab } from "./parameters.js";
import { ResultTab } from "./result.js";
import { Steering } from "./steering.js";
import { TimeTab } from "./time.js";
import { TrialPage } from "./trial.js";
import { badge, component, h, meter, note, once, warning, wideCard } from "./view.js";

/** @type {Record<string, (selected: Selected) => Child>} */
const TABS = { curves: curvesTab, parameters: parametersTab, result: ResultTab, time: TimeTab };

export const TuningPage = component((/** @type {() => string} */ key) => {
  const loaded = useFeed(pathOf(key()));
  // Nothing that was loaded or typed for one Tuning outlives its replacement by a namesake.
  return () => once(loaded, (feed) => h("div", { key: feed.tuning.uid }, content(feed)));
});

/** @param {Feed} feed */
function content(feed) {
  const trial = setting("trial");
  if (trial !== null) {
    const row = feed.rows.get(Number(trial));
    return row ? TrialPage({ feed, row }, row.index) : h("p.problem", {}, `${feed.tuning.name} has no trial ${trial}.`);
  }
  if (setting("compare")) return TrialsCompared(feed);
  const tab = own(TABS, setting("tab") ?? "") ? String(setting("tab")) : "curves";
  const tabs = Object.keys(TABS).map((name) =>
    linkHere(
      name[0].toUpperCase() + name.slice(1),
      { tab: name, zoom: null },
      { "aria-current": name === tab ? "page" : undefined },
    ),
  );
  return [
    heading(feed),
    h("nav.tabs", { "aria-label": "Views" }, tabs),
    h(
      "div.cards",
      { id: `tab-${tab}`, key: tab },
      feed.rows.size ? TABS[tab](select(feed)) : wideCard("No trial has started"),
    ),
  ];
}

/** @param {Feed} feed */
function heading(feed) {
  const { tuning } = feed;
  const { best, phase, blocker, shareDone } = tuning;
  const hasFailed = phase === "Failed";
  return h(
    "div",
    {},
    Steering({ feed, title: [h("h1", {}, tuning.name), badge(phase)], forms: tuningForms(feed) }),
    note(
      [`${tuning.counts}.`, tuning.method, tuning.finished && !hasFailed && tuning.message].filter(Boolean).join(" "),
    ),
    h(
      "div.figures",
      {},
      tuning.figures.map(([figure, meaning]) => h("div", {}, h("b", {}, figure), meaning)),
    ),
    !tuning.finished && isNumber(shareDone) && meter(shareDone, "Progress"),
    best && h("p", {}, trialLink(best.index, `Best: trial ${best.index}`), `, with ${best.params}`),
    hasFailed ? h("p.problem", {}, tuning.message) : Boolean(blocker) && warning(blocker),
    tuning.warnings.map((each) => warning(h("b", {}, "Warning: "), each)),
    tuning.advice.map((each) => h("p.advice", {}, h("b", {}, "Advice: "), each)),
  );
}
