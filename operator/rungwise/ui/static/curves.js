// Learning curves, and the best result over time.

const MOST_CURVES = 300;

function curvesTab(tuning) {
  const rows = filteredRows();
  const drawn = sampled(rows, MOST_CURVES);
  const [metric, second] = chosenMetrics(tuning.metrics);
  return [
    filterBar(),
    h("div.controls.wide", {}, metricPickers(tuning.metrics), toggle("Show outliers", "outliers")),
    card(`${shorten(metric, 60)} by step`, curvesChart("curves", metric, drawn), sampleNote(drawn, rows)),
    second
      ? card(`${shorten(second, 60)} by step`, curvesChart("beside", second, drawn))
      : card("Results over time", progressChart(rows)),
    trialTable(),
  ];
}

// The training loss goes beside the objective, unless another choice was made.
function chosenMetrics(names) {
  const first = names.includes(view.get("metric")) ? view.get("metric") : names[0];
  const second = view.get("beside") ?? names.find((name) => name !== first && /^(train.*)?loss$/i.test(name));
  return [first, names.includes(second) && second];
}

function metricPickers(names) {
  const [first, second] = chosenMetrics(names);
  const options = names.map((name) => [name, shorten(name, 40)]);
  return [
    names.length > 1 && picker("Metric", "metric", options, first),
    names.length > 1 && picker("Beside it", "beside", [["-", "nothing"], ...options], second || "-"),
    toggle("Log steps", "logx"),
    toggle("Log values", "logy"),
  ];
}

function curvesChart(name, metric, rows) {
  const curveOf = curvesOf(metric, rows);
  if (!curveOf) return h("div.frame", {}, note("Loading…"));
  const reported = rows.filter((row) => curveOf(row)?.x.length);
  if (!reported.length) return note(rows.length ? "No trial has reported it yet." : "No trial matches the filter.");
  const isObjective = metric === feed.tuning.metric;
  return chart(name, `${metric} of each trial against the step`, () => {
    const data = byState(reported).flatMap(([state, members]) => curveTraces(state, members, curveOf));
    const values = reported.flatMap((row) => curveOf(row).y);
    const yaxis = isObjective ? objectiveAxis(values) : titled(metric, { type: scale(view.has("logy")) });
    const xaxis = titled("step", { type: scale(view.has("logx")) });
    return { data: [...data, ...(isObjective ? cutoffTraces(feed.tuning.rungs) : [])], layout: { xaxis, yaxis } };
  });
}

// All curves of one state are one line with gaps, which is many times faster to draw.
function curveTraces(state, rows, curveOf) {
  const [x, y, customdata] = [[], [], []];
  for (const row of rows) {
    const [curve, start] = [curveOf(row), branchPoint(row, curveOf)];
    const steps = [...(start ? [start[0]] : []), ...curve.x, null];
    x.push(...steps);
    y.push(...(start ? [start[1]] : []), ...curve.y, null);
    customdata.push(...steps.map(() => row.index));
  }
  const colour = COLOURS[state];
  const line = { color: colour, width: state === "Best" ? 3 : 1.3 };
  const hovertemplate = "Trial %{customdata}<br>%{y:.6g} at step %{x}<extra></extra>";
  const ends = dots(state, colour, rows, (row) => curveOf(row).x.at(-1), (row) => curveOf(row).y.at(-1), { size: 5 });
  return [
    { name: state, legendgroup: state, mode: "lines", x, y, customdata, line, hovertemplate, opacity: state === "Best" ? 1 : 0.7 },
    { ...ends, legendgroup: state, showlegend: false },
  ];
}

// A clone's curve starts on its parent's.
function branchPoint(row, curveOf) {
  const parent = row.parent && feed.rows.get(row.parent[0]);
  const curve = parent && curveOf(parent);
  const at = curve ? curve.x.findLastIndex((step) => step <= row.parent[1]) : -1;
  return at >= 0 && [curve.x[at], curve.y[at]];
}

function cutoffTraces(rungs) {
  const known = rungs.filter((rung) => isNumber(rung.cutoff));
  const describe = (rung) => `Cut-off at step ${rung.step}: ${show(rung.cutoff)}, among ${count(rung.of, "trial")}`;
  const marker = { symbol: "line-ew-open", size: 20, color: themed("--ink"), line: { width: 3 } };
  const [x, y] = [known.map((rung) => rung.step), known.map((rung) => rung.cutoff)];
  return known.length ? [{ name: "Cut-off", mode: "markers", x, y, marker, text: known.map(describe), hoverinfo: "text" }] : [];
}

function progressChart(rows) {
  const { mode, infeasible, unproven, firstIndex } = feed.tuning;
  const ended = rows.filter((row) => row.ended && isNumber(row.value));
  if (!ended.length) return note("No trial has ended with a result yet.");
  return chart("progress", "Each trial's result against the time at which it ended", () => {
    const clock = timeAxis(ended.reduce((latest, row) => Math.max(latest, row.ended), 0));
    const barred = new Set([...infeasible, ...unproven]);
    const counts = (row) => row.phase === "Succeeded" && !row.repeat && row.index >= firstIndex && !barred.has(row.index);
    const records = [];
    for (const row of ended.filter(counts).sort((a, b) => a.ended - b.ended)) {
      const gain = records.length ? row.value - records.at(-1).value : null;
      if (gain === null || (mode === "max" ? gain > 0 : gain < 0)) records.push(row);
    }
    const [x, y] = [(row) => clock.at(row.ended), (row) => row.value];
    const line = { shape: "hv", color: COLOURS.Best };
    const best = { name: "Best so far", mode: "lines", x: records.map(x), y: records.map(y), line, hoverinfo: "skip" };
    const data = byState(sampled(ended, MOST_POINTS)).map(([state, members]) => dots(state, COLOURS[state], members, x, y));
    return { data: [best, ...data], layout: { xaxis: clock.axis, yaxis: objectiveAxis(ended.map(y)) } };
  });
}
