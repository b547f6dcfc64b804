// Starts the page, and chooses what it shows.

let isRenderDue = false;

function main() {
  const data = document.getElementById("saved");
  if (data) {
    saved = JSON.parse(data.textContent);
    feed = { key: saved.tuning.name, rows: new Map() };
    takeIn(feed, { ...saved, cursor: "saved" });
  } else {
    takeToken();
    setInterval(render, 1000);
  }
  addEventListener("hashchange", navigated);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  watchPointer();
  readAddress();
}

// The token leaves the address at once, so that a shared link does not hold it.
function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  keepToken(token);
  history.replaceState(null, "", location.pathname + location.hash);
}

function keepToken(token) {
  localStorage.setItem("token", token.replace(/[^!-~]/g, ""));
}

function navigated() {
  const subject = () => ["tuning", "trial", "compare"].map((key) => view.get(key)).join();
  const before = subject();
  readAddress();
  if (subject() === before) return;
  outcome = null;
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
}

function render() {
  if (isRenderDue) return;
  isRenderDue = true;
  requestAnimationFrame(() => {
    isRenderDue = false;
    follow(view.get("tuning"));
    charts.clear();
    const logs = [...document.querySelectorAll(".log")];
    const scrolledUp = logs.filter((each) => each.scrollHeight - each.scrollTop - each.clientHeight > 30);
    const focused = document.activeElement;
    morph(document.getElementById("page"), wholePage());
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // Moving a row takes its focus.
    for (const log of document.querySelectorAll(".log")) if (!scrolledUp.includes(log)) log.scrollTop = log.scrollHeight;
    forgetUnwanted();
    setTimeout(drawCharts); // After the text has been painted.
  });
}

function wholePage() {
  const content = feed ? tuningPage() : view.has("compare") ? tuningsCompared() : tuningList();
  const isRefused = connection === "refused";
  if (!saved) document.title = [feed?.tuning?.name, "Rungwise"].filter(Boolean).join(" · ");
  return h(
    "div",
    { id: "page" },
    h("header", {}, breadcrumbs(), h("span.note", { role: "status" }, saved ? `As of ${saved.asOf}` : connectionText())),
    h("main", { tabindex: -1 }, isRefused ? tokenForm() : content),
  );
}

function connectionText() {
  if (connection === "lost") return h("span.problem", {}, "The connection is lost, so this may be out of date. Trying again…");
  return connection === "up" && !feed?.error && badge("Running", "Live");
}

function breadcrumbs() {
  const isInside = view.has("trial") || view.has("compare");
  const tuning = feed?.tuning && isInside && [" / ", linkHere(feed.tuning.name, trialView(null))];
  return h("nav", { "aria-label": "Breadcrumbs" }, saved ? h("b", {}, "Rungwise") : link(h("b", {}, "Rungwise"), {}), tuning);
}

function tokenForm() {
  function onsubmit(event) {
    event.preventDefault();
    keepToken(event.target.elements.token.value.split("token=").pop().split("#")[0]);
  }
  const input = h("input", { name: "token", type: "password", autocomplete: "off" });
  return card(
    "This page needs its token",
    h("p", {}, "Open the address that `rungwise ui` printed. In a cluster, the token is in the chart's Secret."),
    h("form.controls", { onsubmit }, h("label", {}, "Token ", input), h("button", {}, "Open")),
  );
}
