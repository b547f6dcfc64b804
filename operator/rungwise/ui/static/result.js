// How far the result can be trusted, and what it was traded against.

const indexIn = (name) => Number(name.match(/-(\d+)( |$)/g)?.at(-1).slice(1));
const withTrialLinks = (rows) => rows.map(([name, ...cells]) => [trialLink(indexIn(name), name), ...cells]);

function resultTab(tuning) {
  return once(analysis(), (found) => [
    tuning.secondary.length > 0 && frontCard(tuning, found),
    finalistsCard(tuning, found),
    earlyRanksCard(found),
    found.schedule && wideCard("The best trial's schedule", scrolling("Schedule", h("pre", {}, found.schedule.join("\n")))),
  ]);
}

function frontCard(tuning, { front: [header, members] }) {
  const name = tuning.secondary.includes(view.get("against")) ? view.get("against") : tuning.secondary[0];
  const [x, y] = [metricField(name).of, (row) => row.value];
  const rows = feed.ranked.filter((row) => row.phase === "Succeeded" && !row.repeat && isNumber(x(row)));
  const build = () => {
    const [front, infeasible] = [new Set(tuning.front), new Set(tuning.infeasible)];
    const kind = (row) => (row.index === tuning.best?.index ? "Best" : front.has(row.index) ? "Pareto front" : infeasible.has(row.index) ? "Infeasible" : "Others");
    const groups = Map.groupBy(rows, kind);
    const colours = { Others: COLOURS.Pruned, Infeasible: COLOURS.Failed, "Pareto front": COLOURS.Succeeded, Best: COLOURS.Best };
    const data = Object.entries(colours).map(([label, colour]) => dots(label, colour, sampled(groups.get(label) ?? [], MOST_POINTS), x, y));
    const line = { color: COLOURS.Failed, dash: "dash", width: 1 };
    const limit = ({ bound }) => ({ type: "line", x0: bound, x1: bound, yref: "paper", y0: 0, y1: 1, line });
    const shapes = tuning.limits.filter((each) => each.metric === name).map(limit);
    return { data, layout: { xaxis: titled(name), yaxis: objectiveAxis(rows.map(y)), shapes } };
  };
  return wideCard(
    "Trade-offs",
    tuning.secondary.length > 1 && controls(picker("Against", "against", tuning.secondary.map((each) => [each, each]), name)),
    rows.length ? chart("front", `The objective against ${name}`, build) : note("No trial has run to the end yet."),
    members.length > 0 && table("Pareto front", header, withTrialLinks(members)),
  );
}

function finalistsCard(tuning, { finalists, confirmation: [header, rows], verdict }) {
  if (!finalists.length) {
    return card("Finalists", note("No finalist has been run again. The best of many single runs is partly luck: spec.confirm repeats the best few with fresh seeds."));
  }
  const build = () => {
    const x = finalists.map((each) => (each.baseline ? "baseline" : `trial ${indexIn(each.trial)}`));
    const error_y = { array: finalists.map((each) => each.high - each.mean || 0), color: COLOURS.Succeeded };
    const means = { name: "Mean of fresh runs, 95% interval", x, y: finalists.map((each) => each.mean), error_y };
    const found = { name: "In the search", x, y: finalists.map((each) => each.searchValue) };
    const data = [
      { ...means, mode: "markers", marker: { color: COLOURS.Succeeded, size: 10 } },
      { ...found, mode: "markers", marker: { color: COLOURS.Best, size: 9, symbol: "x" } },
    ];
    return { data, layout: { xaxis: { type: "category" }, yaxis: titled(tuning.metric) } };
  };
  return card("Finalists", h("p", {}, verdict), chart("finalists", "The finalists' means", build), table("Finalists", header, withTrialLinks(rows)));
}

function earlyRanksCard({ earlyRanks }) {
  const title = "Did early ranks predict final ones?";
  if (!earlyRanks.length) return card(title, note("It takes 5 trials that reported along the way and ran to the end."));
  const rows = earlyRanks.map((each) => [
    show(each.step),
    [meter(Math.max(0, each.correlation), "Rank correlation"), ` ${each.correlation.toFixed(2)}`],
    `${each.leader_rank} of ${each.trials}`,
  ]);
  return card(
    title,
    table(title, ["Step", "Rank correlation with the end", "The winner's rank there"], rows),
    note("Near 1, pruning at that step is safe. Near 0, it is a guess: start the rungs later. Only trials that ran to the end can be counted, and pruning leaves similar ones, which lowers the figure."),
  );
}
