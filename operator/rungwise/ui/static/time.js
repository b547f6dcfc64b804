// Where the time went.

// {at, axis}: running time since the start, less the time in which the Tuning stood finished or suspended.
function timeAxis(latest) {
  const { began, pauses } = feed.tuning;
  const paused = (time) => pauses.reduce((sum, [start, length]) => sum + Math.max(0, Math.min(length, time - start)), 0);
  const seconds = (time) => time - began - paused(time);
  const [unit, name] = seconds(latest) > 10800 ? [3600, "hours"] : seconds(latest) > 180 ? [60, "minutes"] : [1, "seconds"];
  return { at: (time) => seconds(time) / unit, axis: titled(`running time, in ${name}`, { rangemode: "tozero" }) };
}

function timeTab() {
  return once(analysis(), (found) => {
    const kind = found.usesGpus ? "GPU time" : "running time";
    const cut = found.bars.length < found.attempts && note(`These are the last ${found.bars.length} of ${count(found.attempts, "attempt")}.`);
    return [
      wideCard(found.usesGpus ? "GPU timeline" : "Timeline", timelineChart(found.bars), cut),
      card(`Where the ${kind} went`, spentTable(found.spent), found.remarks.map((each) => h("p", {}, each))),
      card("Failures", failureTable()),
    ];
  });
}

function timelineChart(allBars) {
  const bars = allBars
    .filter(([index]) => feed.rows.has(index))
    .map(([index, lane, start, end, node, reason]) => ({ index, phase: feed.rows.get(index).phase, lane, start, end, node, reason }));
  if (!bars.length) return note("No trial has run yet.");
  return chart("timeline", "When each attempt ran", () => {
    const clock = timeAxis(Math.max(...bars.map((bar) => bar.end)));
    const describe = (bar) => `Trial ${bar.index}${bar.node ? ` on ${inert(bar.node)}` : ""}<br>${duration(bar.end - bar.start)}: ${inert(bar.reason)}`;
    const data = byState(bars).map(([name, members]) => ({
      name,
      type: "bar",
      orientation: "h",
      width: 0.8,
      base: members.map((bar) => clock.at(bar.start)),
      x: members.map((bar) => clock.at(bar.end) - clock.at(bar.start)),
      y: members.map((bar) => bar.lane + 1),
      customdata: members.map((bar) => bar.index),
      hovertext: members.map(describe),
      hoverinfo: "text",
      marker: { color: COLOURS[name], line: { color: themed("--card"), width: bars.length < 300 ? 1 : 0 } },
    }));
    const lanes = Math.max(...bars.map((bar) => bar.lane)) + 1;
    const yaxis = titled("trials at a time", { range: [lanes + 0.6, 0.4], dtick: Math.ceil(lanes / 10), showgrid: false });
    return { data, layout: { barmode: "overlay", xaxis: clock.axis, yaxis } };
  });
}

function spentTable(spent) {
  const total = spent.reduce((sum, each) => sum + each.seconds, 0);
  if (!total) return note("None has been used yet.");
  const share = (each) => [meter(each.seconds / total, each.on), ` ${percent(each.seconds / total)}`];
  const rows = spent.map((each) => [each.on, each.trials, duration(each.seconds), share(each), duration(each.startup)]);
  return table("Time by outcome", ["Outcome", "Trials", "Time", "Share", "Of it start-up"], rows);
}

function failureTable() {
  const groups = Map.groupBy(feed.ranked.filter((row) => row.phase === "Failed"), (row) => row.state);
  const rows = [...groups].map(([state, members]) => {
    const latest = members.reduce((a, b) => (a.index > b.index ? a : b));
    return [state, members.length, h("span.prose", {}, trialLink(latest.index, `Trial ${latest.index}`), ": ", latest.why)];
  });
  return rows.length ? table("Failures", ["Cause", "Trials", "The latest"], rows) : note("No trial has failed.");
}
