// Starts the page, and chooses what it shows.

import { link, linkHere, listed, setting, trialView } from "./address.js";
import { connection, keepToken, saved } from "./api.js";
import { loadLibrary } from "./chart.js";
import { TuningsCompared } from "./compare.js";
import { TuningList } from "./list.js";
import { TuningPage } from "./tuning.js";
import { card, h } from "./view.js";

const inReport = Object.keys(saved?.answers ?? {}).flatMap(
  (path) => path.match(/^tunings\/([^/]+\/[^/]+)$/)?.[1] ?? [],
);
const shownTuning = () => (inReport.length === 1 ? inReport[0] : setting("tuning"));

/** The token leaves the address at once, so that a shared link does not hold it. */
function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  keepToken(token);
  history.replaceState(null, "", location.pathname + location.hash);
}

function page() {
  const key = shownTuning();
  const isInside = setting("trial") !== null || setting("compare");
  const trail = key && isInside && [" / ", linkHere(key.split("/").at(-1), trialView(null))];
  const content = key
    ? TuningPage(key, key)
    : saved || setting("compare")
      ? TuningsCompared(listed("picked"))
      : TuningList(null);
  const isRefused = connection.value === "refused";
  return [
    h(
      "header",
      {},
      h("nav", { "aria-label": "Breadcrumbs" }, link(h("b", {}, "Rungwise"), {}), trail),
      h("span.note", { role: "status" }, status()),
    ),
    // The hidden content keeps asking, and so finds out when the token is right.
    h("main", { tabindex: -1 }, isRefused && tokenForm(), h("div", { hidden: isRefused }, content)),
  ];
}

function status() {
  if (saved) return `As of ${saved.asOf}`;
  if (connection.value === "lost")
    return h("span.problem", {}, "The connection is lost, so this may be out of date. Trying again…");
  return connection.value === "up" && "Connected";
}

function tokenForm() {
  /** @param {SubmitEvent} event */
  function onSubmit(event) {
    event.preventDefault();
    const typed = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token"));
    keepToken(typed.replace(/^.*token=|#.*$/g, ""));
  }
  const input = h("input", { name: "token", type: "password", autocomplete: "off" });
  return card(
    "This page needs its token",
    h("p", {}, "Open the address that `rungwise ui` printed. In a cluster, the token is in the chart's Secret."),
    h("form.controls", { onSubmit }, h("label", {}, "Token ", input), h("button", {}, "Open")),
  );
}

function onNavigation() {
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
}

if (!saved) {
  takeToken();
  Vue.watchEffect(() => (document.title = [shownTuning()?.split("/").at(-1), "Rungwise"].filter(Boolean).join(" · ")));
}
Vue.watch(() => ["tuning", "trial", "compare"].map(setting).join(), onNavigation);
Vue.createApp(page).mount("#page");
loadLibrary();
