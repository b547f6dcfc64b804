// The list of Tunings, and several of them side by side.

function tuningList() {
  const found = resource("tunings", every(2));
  const compare = linkHere("Compare the ticked Tunings", { compare: 1 }, { class: "button" });
  const draw = ({ place, tunings }) =>
    tunings.length
      ? wideCard(`${count(tunings.length, "Tuning")} ${place}`, tuningTable(tunings), listed("picked").length > 1 && controls(compare))
      : wideCard(`No Tuning ${place}`, h("p", {}, "Start one with `rungwise run FILE`, and it appears here."));
  return [h("h1", {}, "Tunings"), once(found, draw)];
}

function tuningTable(tunings) {
  const hasNamespaces = new Set(tunings.map((each) => each.namespace)).size > 1;
  const rows = tunings.toSorted((a, b) => b.created - a.created).map((each) => {
    const key = `${each.namespace}/${each.name}`;
    const progress = each.total ? [meter(each.done / each.total, "Trials ended"), ` ${each.done} of ${each.total}`] : each.done;
    return [
      pick("picked", key, `Compare ${each.name}`),
      link(hasNamespaces ? key : each.name, { tuning: key }),
      badge(each.phase),
      [progress, each.failed > 0 && h("span.problem", {}, `, ${each.failed} failed`)],
      isNumber(each.budget) && [meter(each.budget, "Budget used"), ` ${percent(each.budget)}`],
      isNumber(each.best) && `${shorten(each.metric, 30)} ${show(each.best)}`,
      each.age,
      h("span.prose", {}, each.blocker, each.warnings > 0 && h("span.warning-count", {}, ` ${count(each.warnings, "warning")}`)),
    ];
  });
  return table("Tunings", ["", "Name", "State", "Trials", "Budget", "Best", "Age", "Needs attention"], rows);
}

function tuningsCompared() {
  const query = new URLSearchParams(listed("picked").map((key) => ["tuning", key]));
  const draw = ({ table: [header, rows], caveats, curves }) => [
    caveats.map((each) => warning(each)),
    h(
      "div.cards",
      {},
      card("Side by side", sideBySide(header.slice(1), rows)),
      card("The best trial of each", lineChart("leaders", curves, [...new Set(curves.map((each) => each.metric))].join(", "))),
    ),
  ];
  return [h("h1", {}, "Tunings compared"), once(resource(`comparison?${query}`, every(5)), draw)];
}

// Rows that differ stand out.
function sideBySide(names, rows) {
  const wrapping = (cell) => h("span.wrapping", {}, cell);
  const marked = rows.map(([key, ...cells]) => [new Set(cells).size > 1 ? h("b", {}, key) : key, ...cells.map(wrapping)]);
  return table("Side by side", ["", ...names], marked);
}
