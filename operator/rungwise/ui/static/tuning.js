// One Tuning: its state, and the tabs under it.

const TABS = { curves: "Curves", parameters: "Parameters", result: "Result", time: "Time" };

function tuningPage() {
  return once({ value: feed.tuning, error: feed.error }, (tuning) => {
    if (view.has("trial")) return trialPage(Number(view.get("trial")));
    if (view.has("compare")) return trialsCompared();
    const tab = Object.hasOwn(TABS, view.get("tab")) ? view.get("tab") : "curves";
    const tabs = Object.entries(TABS).map(([key, label]) =>
      linkHere(label, { tab: key, zoom: null }, { "aria-current": key === tab && "page" }),
    );
    const draw = { curves: curvesTab, parameters: parametersTab, result: resultTab, time: timeTab }[tab];
    return [
      heading(tuning),
      h("nav.tabs", { "aria-label": "Views" }, tabs),
      h("div.cards", { id: `tab-${tab}` }, feed.ranked.length ? draw(tuning) : wideCard("No trial has started")),
    ];
  });
}

function heading(tuning) {
  const { best } = tuning;
  const figures = tuning.figures.map(([figure, meaning]) => h("div", {}, h("b", {}, figure), meaning));
  return h(
    "div",
    {},
    h("div.title", {}, h("h1", {}, tuning.name), badge(tuning.phase), tuningActions(tuning)),
    outcomeOfAction(),
    note([tuning.counts && `${tuning.counts}.`, tuning.method, tuning.finished && tuning.phase !== "Failed" && tuning.message].filter(Boolean).join(" ")),
    h("div.figures", {}, figures),
    !tuning.finished && isNumber(tuning.shareDone) && meter(tuning.shareDone, "Progress"),
    best && h("p", {}, trialLink(best.index, `Best: trial ${best.index}`), `, with ${best.params}`),
    tuning.phase === "Failed" && h("p.problem", {}, tuning.message),
    tuning.blocker && tuning.phase !== "Failed" && warning(tuning.blocker),
    tuning.warnings.map((each) => warning(h("b", {}, "Warning: "), each)),
    tuning.advice.map((each) => h("p.advice", {}, h("b", {}, "Advice: "), each)),
  );
}
