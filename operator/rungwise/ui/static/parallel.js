// Parallel coordinates. They are drawn as plain lines, since Plotly's own kind needs WebGL.

function parallelChart(parameters) {
  const drawn = chart("parallel", "Each trial as a line through its parameters and its result", () => {
    const axes = [...parameters, objectiveField()].map(verticalAxis);
    const [kept, isKept] = [filteredRows(), new Set(filteredRows())];
    const others = sampled(feed.ranked.filter((row) => !isKept.has(row)), MOST_CURVES);
    const lines = (name, color, rows, opacity) => ({
      name,
      opacity,
      mode: "lines",
      x: rows.flatMap(() => [...axes.keys(), null]),
      y: rows.flatMap((row) => [...axes.map((axis) => axis.height(axis.field.of(row))), null]),
      line: { color, width: 1.3 },
      hoverinfo: "skip",
    });
    const data = byRank(sampled(kept, MOST_CURVES)).map((band) => lines(...band, 0.75));
    if (others.length) data.unshift(lines("Filtered out", COLOURS.Pruned, others, 0.15));
    const ticks = { tickvals: [...axes.keys()], ticktext: axes.map((axis) => inert(axis.field.label, 18)) };
    const layout = {
      xaxis: { ...ticks, range: [-0.15, axes.length - 0.6], fixedrange: true, gridcolor: themed("--soft"), tickfont: { color: themed("--ink") } },
      yaxis: { range: [-0.06, 1.06], visible: false, fixedrange: true },
      annotations: axes.flatMap(tickLabels),
      shapes: axes.flatMap(brushMarks),
      dragmode: "select",
      selectdirection: "d",
      selections: [],
    };
    return { data, layout, onselect: (range) => brush(axes, range) };
  });
  drawn.style.minWidth = `${90 * (parameters.length + 1)}px`;
  return scrolling("Parallel coordinates", drawn);
}

// {field, height, between, ticks}: heights run from 0 to 1, and `between` turns two of them into a brush.
function verticalAxis(field) {
  const levels = levelsOf(field);
  if (levels) {
    const height = (value) => (levels.includes(value) ? (levels.indexOf(value) + 0.5) / levels.length : null);
    const between = (low, high) => levels.filter((level) => height(level) >= low && height(level) <= high);
    return { field, height, between, ticks: levels.filter((_, at) => at % Math.ceil(levels.length / 10) === 0) };
  }
  const values = [...feed.ranked.map(field.of), field.min, field.max].filter(isNumber).sort((a, b) => a - b);
  const isObjective = field.key === "value";
  const isLog = values[0] > 0 && (isObjective ? view.has("logy") : field.log);
  const ends = (isObjective && !isLog && !view.has("outliers") && fence(values)) || [values[0] ?? 0, values.at(-1) ?? 1];
  const [forth, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const [start, span] = [forth(ends[0]), forth(ends[1]) - forth(ends[0])];
  const height = (value) => (!isNumber(value) ? null : span ? Math.max(0, Math.min(1, (forth(value) - start) / span)) : 0.5);
  const valueAt = (share) => back(start + share * span);
  const end = (share) => (share <= 0 ? values[0] : share >= 1 ? values.at(-1) : Number(valueAt(share).toPrecision(6)));
  const round = values.every(Number.isInteger) ? Math.round : Number;
  const ticks = [...new Set([0, 0.25, 0.5, 0.75, 1].map((share) => round(valueAt(share))))];
  return { field, height, between: (low, high) => [end(low), end(high)], ticks: values.length ? ticks : [] };
}

function tickLabels(axis, x) {
  const label = { x, xanchor: "left", xshift: 2, showarrow: false, bgcolor: themed("--card"), opacity: 0.9, font: { size: 11 } };
  return axis.ticks.map((value) => ({ ...label, y: axis.height(value), text: inert(show(value, 3), 16) }));
}

function brushMarks(axis, x) {
  const heights = (own(listsInAddress("brush"), axis.field.key) ?? []).map(axis.height).filter(isNumber);
  const [y0, y1] = [Math.min(...heights) - 0.01, Math.max(...heights) + 0.01];
  return heights.length ? [{ type: "line", x0: x, x1: x, y0, y1, line: { color: themed("--ink"), width: 6 } }] : [];
}

function brush(axes, { x, y }) {
  const axis = axes[Math.max(0, Math.min(axes.length - 1, Math.round((x[0] + x[1]) / 2)))];
  const kept = axis.between(Math.min(...y), Math.max(...y));
  changeList("brush", axis.field.key, kept.length ? kept : null);
}
