// How the parameters bear on the objective.

const RANK_BANDS = [
  [0.1, "Best 10%", "#ec8600"],
  [0.3, "Best 30%", "#2f74d0"],
  [1, "The rest", "#97a1b1"],
];
const MOST_AXES = 12;

function parametersTab() {
  const all = parameterFields();
  if (!all.length) return wideCard("No parameter is searched");
  const chosen = (key, otherwise) => all.find((field) => field.name === view.get(key)) ?? otherwise;
  const [first, options] = [chosen("x", all[0]), all.map((field) => [field.name, shorten(field.name, 40)])];
  const second = chosen("y", all.find((field) => field !== first));
  const rows = sampled(filteredRows().filter((row) => isNumber(row.value) && !row.repeat), MOST_POINTS);
  const scales = [toggle("Log values", "logy"), toggle("Show outliers", "outliers")];
  return [
    filterBar(),
    wideCard("Parallel coordinates", parallelChart(all.slice(0, MOST_AXES)), note("Drag along an axis to keep only those trials.")),
    card("The objective against one parameter", controls(picker("Parameter", "x", options, first.name), scales), sliceChart(first, rows)),
    second && card("Against two", controls(picker("Second parameter", "y", options, second.name)), pairChart(first, second, rows)),
    wideCard("Importance", once(analysis(), importanceTable)),
    trialTable(),
  ];
}

function byRank(rows) {
  const groups = Map.groupBy(rows, (row) => RANK_BANDS.find(([share]) => row.rank <= Math.ceil(share * feed.ranked.length)));
  return RANK_BANDS.filter((band) => groups.has(band)).map((band) => [band[1], band[2], groups.get(band)]).reverse();
}

// {at, axis}: where a row goes on a chart's axis for this field.
function fieldAxis(field) {
  const levels = levelsOf(field);
  if (!levels) return { at: field.of, axis: titled(field.label, { type: scale(field.log) }) };
  const scatter = (row) => 0.3 * (((row.index * 0.618) % 1) - 0.5); // So that equal values do not hide each other.
  const at = (row) => (levels.includes(field.of(row)) ? levels.indexOf(field.of(row)) + scatter(row) : null);
  const ticks = { tickvals: [...levels.keys()], ticktext: levels.map((level) => inert(show(level), 20)) };
  return { at, axis: titled(field.label, { ...ticks, range: [-0.5, levels.length - 0.5] }) };
}

function sliceChart(field, rows) {
  if (!rows.length) return note("No trial with a result matches.");
  return chart("slice", `The objective against ${field.label}`, () => {
    const [{ at, axis }, value] = [fieldAxis(field), (row) => row.value];
    const data = byState(rows).map(([state, members]) => dots(state, COLOURS[state], members, at, value));
    return { data, layout: { xaxis: axis, yaxis: objectiveAxis(rows.map(value)) } };
  });
}

function pairChart(first, second, rows) {
  if (!rows.length) return note("No trial with a result matches.");
  return chart("pair", `Trials by ${first.label} and ${second.label}, coloured by rank`, () => {
    const [x, y] = [fieldAxis(first), fieldAxis(second)];
    const data = byRank(rows).map(([name, colour, members]) => dots(name, colour, members, x.at, y.at));
    return { data, layout: { xaxis: x.axis, yaxis: y.axis } };
  });
}

function importanceTable({ importance, fewestTrials }) {
  if (!importance.length) return note(`It takes ${fewestTrials} ended trials.`);
  const rows = importance.map(([name, share]) => [shorten(name, 60), [meter(share, name), ` ${percent(share)}`]]);
  return [table("Importance", ["Parameter", "Importance"], rows), note("The share of the ranking that it explains alone. Interactions between parameters are not counted.")];
}
