// The trials' fields, and which trials the filter and the brushes let through.

const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const objectiveField = () => ({ key: "value", label: feed.tuning.metric, of: (row) => row.value });
const metricField = (name) => ({ key: `metric.${name}`, label: name, of: (row) => own(row.metrics, name) });

function parameterFields() {
  return feed.tuning.parameters.map((each) => ({
    ...each,
    key: `param.${each.name}`,
    label: each.name,
    of: (row) => own(row.params, each.name),
  }));
}

function fields() {
  const { secondary, metrics } = feed.tuning;
  const others = [...new Set([...secondary, ...metrics.slice(1, 6)])];
  return [
    { key: "rank", label: "Rank", of: (row) => row.rank },
    { key: "index", label: "Trial", of: (row) => row.index },
    { key: "state", label: "State", of: (row) => row.state },
    objectiveField(),
    { key: "step", label: "Step", of: (row) => row.step },
    ...parameterFields(),
    ...others.map(metricField),
    { key: "seconds", label: "Seconds", of: (row) => row.seconds },
    { key: "why", label: "Why", of: (row) => row.why },
  ];
}

// In order of rank.
function filteredRows() {
  const stamp = [feed.cursor, view.get("filter"), view.get("brush")].join();
  if (feed.filtered?.stamp !== stamp) {
    const all = fields();
    const words = (view.get("filter") ?? "").replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").split(/\s+/).filter(Boolean);
    const tests = [...words.map((word) => wordTest(word, all)), ...brushes().map(brushTest)];
    feed.filtered = { stamp, rows: feed.ranked.filter((row) => tests.every((test) => test(row))) };
  }
  return feed.filtered.rows;
}

function wordTest(word, all) {
  const [, name, sign, bound] = word.match(/^(.+?)(<=|>=|!=|<|>|=)(.+)$/) ?? [];
  if (!name) {
    const texts = (row) => [row.index, row.state, row.why, ...Object.values(row.params)];
    return (row) => texts(row).join(" ").toLowerCase().includes(word.toLowerCase());
  }
  const named = (same) => all.findLast((each) => same(each.label));
  const field = named((label) => label === name) ?? named((label) => label.toLowerCase() === name) ?? metricField(name);
  const equals = (value) => value === Number(bound) || show(value).toLowerCase() === bound.toLowerCase();
  const passes = {
    "<": (value) => value < Number(bound),
    "<=": (value) => value <= Number(bound),
    ">": (value) => value > Number(bound),
    ">=": (value) => value >= Number(bound),
    "=": equals,
    "!=": (value) => !equals(value),
  }[sign];
  return (row) => passes(field.of(row));
}

// [field, kept]: the kept choices, or the two ends of a range.
function brushes() {
  const found = listsInAddress("brush");
  return fields().filter((field) => own(found, field.key)).map((field) => [field, found[field.key]]);
}

function brushTest([field, kept]) {
  if (levelsOf(field)) return (row) => kept.includes(field.of(row));
  return (row) => field.of(row) >= kept[0] && field.of(row) <= kept[1];
}

// The values of a field that is no range of numbers.
function levelsOf(field) {
  if (isNumber(field.min) || !field.key.startsWith("param.")) return null;
  const seen = feed.ranked.map(field.of).filter((value) => value !== undefined);
  const levels = [...new Set([...(field.choices ?? []), ...seen])];
  if (!levels.every(isNumber)) return levels;
  return field.choices ? levels.sort((a, b) => a - b) : null;
}

function filterBar() {
  const oninput = (event) => change({ filter: event.target.value, page: null });
  const placeholder = `pruned, or step>=3 ${shorten(feed.tuning.metric, 20)}<0.5`;
  const chips = brushes().map(([field, kept]) => {
    const text = `${field.label}: ${kept.map((each) => show(each, 3)).join(levelsOf(field) ? ", " : " to ")}`;
    const remove = () => changeList("brush", field.key, null);
    return button(`${shorten(text, 60)} ✕`, remove, { "aria-label": `Remove the brush on ${field.label}` });
  });
  const [shown, all] = [filteredRows().length, feed.ranked.length];
  return h(
    "div.controls.wide",
    {},
    h("label", {}, "Filter ", h("input", { type: "search", size: 34, value: view.get("filter"), placeholder, oninput })),
    h("span.note", { role: "status" }, shown < all && `${shown.toLocaleString("en")} of `, count(all, "trial")),
    chips,
  );
}

// At most about `most` rows: the running and the ticked ones, the best, and an even spread of the others.
function sampled(rows, most) {
  if (rows.length <= most) return rows;
  const [picked, stride] = [listed("picked").map(Number), Math.ceil(rows.length / (0.75 * most))];
  const running = new Set(rows.filter((row) => row.phase === "Running").slice(0, most / 4));
  return rows.filter((row, place) => place < most / 4 || place % stride === 0 || running.has(row) || picked.includes(row.index));
}

function sampleNote(drawn, rows) {
  return drawn.length < rows.length && note(`This draws ${drawn.length} of ${count(rows.length, "trial")}: the best, and a spread of the rest. Filter to see others.`);
}
