// The table of trials.

const PAGE_ROWS = 50;

function trialTable() {
  const all = fields();
  const sort = view.get("sort") ?? "rank";
  const direction = sort.startsWith("-") ? -1 : 1;
  const sorter = all.find((field) => field.key === sort.replace(/^-/, "")) ?? all[0];
  const rows = filteredRows().toSorted((a, b) => compareValues(sorter.of(a), sorter.of(b), direction));
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(pages, Math.floor(view.get("page")) || 1));
  const header = all.map((field) => {
    const isSorter = field === sorter;
    const onclick = () => change({ sort: (isSorter && direction > 0 ? "-" : "") + field.key, page: null });
    const order = isSorter && (direction > 0 ? "ascending" : "descending");
    return h("th", { scope: "col", "aria-sort": order }, button(shorten(field.label, 30), onclick));
  });
  const body = rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map((row) => [
    pick("picked", String(row.index), `Compare trial ${row.index}`),
    ...all.map((field) => trialCell(field, row)),
  ]);
  const turn = (label, to) => button(label, () => change({ page: to }), { disabled: to < 1 || to > pages });
  return wideCard(
    "Trials",
    rows.length ? table("Trials", ["", ...header], body) : note("No trial matches the filter."),
    controls(
      pages > 1 && [turn("Previous", page - 1), `Page ${page} of ${pages}`, turn("Next", page + 1)],
      listed("picked").length > 1 && linkHere("Compare the ticked trials", { compare: 1, zoom: null }, { class: "button" }),
    ),
  );
}

function trialCell(field, row) {
  if (field.key === "index") return trialLink(row.index);
  if (field.key === "state") return [badge(row.phase, row.state), h("span.note", {}, " ", remarkOn(row))];
  if (field.key === "why") return h("span", { title: row.why }, shorten(row.why ?? "", 120));
  return shorten(show(field.of(row), field.key === "value" ? 6 : 4), 40);
}

function remarkOn(row) {
  const { best, front, infeasible, firstIndex } = feed.tuning;
  if (row.repeat) return row.repeat;
  if (row.index < firstIndex) return "before the restart";
  if (infeasible.includes(row.index)) return "infeasible";
  return row.index === best?.index ? "best" : front.includes(row.index) ? "front" : "";
}

// A missing value comes last, in either direction.
function compareValues(a, b, direction) {
  if (a == null || b == null) return (a == null) - (b == null);
  if (isNumber(a) !== isNumber(b)) return isNumber(a) ? -1 : 1;
  return direction * (a < b ? -1 : a > b ? 1 : 0);
}
