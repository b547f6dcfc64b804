// One trial, and several side by side.

const MOST_COMPARED = 8;

function trialPage(index) {
  const row = feed.ranked.find((each) => each.index === index);
  if (!row) return h("p.problem", {}, `${feed.tuning.name} has no trial ${view.get("trial")}.`);
  const found = detailOf(index);
  return [
    h("div.title", {}, h("h1", {}, `Trial ${index}`), badge(row.phase, row.state), found.value && trialActions(index, found.value)),
    outcomeOfAction(),
    once(found, (detail) => [
      detail.remarks.map((each) => h("p", {}, each)),
      h("div.cards", {}, card("Curves", trialCurves(detail)), card("Details", detail.sections.map(section)), logCard(row, detail)),
    ]),
  ];
}

function section([title, ...lines]) {
  if (!lines.length) return title.startsWith("Warning") ? warning(title) : h("p", {}, title);
  return [h("h3", {}, title), h("pre.lines", {}, lines.map((line) => line.slice(2)).join("\n"))];
}

function trialCurves(detail) {
  const names = [...new Set([feed.tuning.metric, ...Object.keys(detail.curves)])];
  const chosen = chosenMetrics(names).filter(Boolean);
  const curves = chosen.map((name) => ({ name, x: [], y: [], ...own(detail.curves, name) }));
  const cutoffs = chosen.includes(feed.tuning.metric) ? cutoffTraces(detail.rungs) : [];
  return [controls(metricPickers(names)), lineChart("trial", curves, chosen.join(", "), cutoffs)];
}

function logCard(row, detail) {
  if (!detail.attempts) return wideCard("Log", note("It has not started yet."));
  const numbers = (amount, first) => Array.from({ length: amount }, (_, at) => [String(at + first), at + first]);
  const attempts = [["0", "latest"], ...numbers(detail.attempts, 1)];
  const draw = ({ text, notes }) => [
    notes.map((each) => note(each)),
    text ? h("pre.log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" }, text) : note("The log is empty."),
  ];
  return wideCard(
    "Log",
    !saved && controls(
      detail.attempts > 1 && picker("Attempt", "attempt", attempts, view.get("attempt")),
      detail.pods > 1 && picker("Pod", "pod", numbers(detail.pods, 0), view.get("pod")),
    ),
    h("div", {}, once(logOf(row, detail.isLive), draw)),
  );
}

function trialsCompared() {
  const indexes = listed("picked").map(Number).filter((index) => feed.rows.has(index));
  if (!indexes.length || indexes.length > MOST_COMPARED) return h("p.problem", {}, `Tick from 2 to ${MOST_COMPARED} trials to compare them.`);
  const found = indexes.map(detailOf);
  const value = found.every((each) => each.value) && found.map((each) => each.value);
  const draw = (details) => {
    const keys = [...new Set(details.flatMap((each) => Object.keys(each.facts)))];
    const rows = keys.map((key) => [key, ...details.map((each) => own(each.facts, key) ?? "")]);
    const [metric, second] = chosenMetrics(feed.tuning.metrics);
    const curves = (name) => details.map((each, at) => ({ name: `Trial ${indexes[at]}`, x: [], y: [], ...own(each.curves, name) }));
    return h(
      "div.cards",
      {},
      card("Side by side", sideBySide(indexes.map((index) => trialLink(index, `Trial ${index}`)), rows)),
      card("Curves", controls(metricPickers(feed.tuning.metrics)), lineChart("first", curves(metric), metric), second && lineChart("second", curves(second), second)),
    );
  };
  return [h("h1", {}, "Trials compared"), once({ value, error: found.find((each) => each.error)?.error }, draw)];
}
