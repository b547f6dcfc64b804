// The changes that can be asked for, by the label of their button.

import { shortenAll, show } from "./format.js";
import { h, inputOf, note } from "./view.js";

/** @type {(values: Values, label: string, name: string, present?: string, attributes?: object) => Child} */
function input(values, label, name, present, attributes) {
  const onInput = (/** @type {Event} */ event) => (values[name] = inputOf(event).value);
  const field = h("input", {
    autocomplete: "off",
    value: values[name] ?? "",
    onInput,
    "aria-label": label,
    ...attributes,
  });
  return h(
    "label",
    { key: name },
    h("span", {}, label, Boolean(present) && h("span.note", {}, ` (now ${present})`)),
    field,
  );
}

const WHOLE = { inputmode: "numeric" };

/** @type {(title: string, verb: string, action: object) => Form} */
const confirmation = (title, verb, action) => ({ title, verb, action: () => action });

/** @type {(feed: Feed) => Record<string, Form | false>} */
export function tuningForms({ tuning, ranked }) {
  const { name, isAttended, suspended } = tuning;
  const isSearched = tuning.parameters.some((each) => each.isSearched);
  const hasFailures = ranked.some((row) => row.phase === "Failed");
  if (tuning.isImported) return {};
  return {
    "Suspend…":
      isAttended &&
      !suspended &&
      !tuning.finished &&
      confirmation(`Suspend ${name}?`, "Suspend", { action: "suspend" }),
    "Resume…": isAttended && suspended && confirmation(`Resume ${name}?`, "Resume", { action: "resume" }),
    "Extend…": extendForm(tuning),
    "Widen a range…": isSearched && widenForm(tuning),
    "Add a point…": isSearched && addForm(tuning),
    "Retry failed trials…": hasFailures && confirmation("Retry the failed trials?", "Retry", { action: "retry" }),
  };
}

/** @type {(trial: number, detail: Detail) => Record<string, Form | false>} */
export const trialForms = (trial, { canStop, canRetry }) => ({
  "Stop…": canStop && confirmation(`Stop trial ${trial}?`, "Stop", { action: "stop", trial }),
  "Retry…": canRetry && confirmation(`Retry trial ${trial}?`, "Retry", { action: "retry", trial }),
});

/** @type {(tuning: Tuning) => Form} */
const extendForm = ({ name, budgetUnit, limits }) => ({
  title: `Extend ${name}`,
  verb: "Extend",
  inputs: (values) => [
    input(values, "More trials", "trials", limits.Trials, WHOLE),
    budgetUnit === "steps" && input(values, "More steps of budget", "steps", limits.Budget, WHOLE),
    budgetUnit &&
      budgetUnit !== "steps" &&
      input(values, "More GPU time", "gpu_time", limits.Budget, { placeholder: "2h" }),
    input(values, "Trials at a time", "parallelism", limits["Trials at a time"], WHOLE),
    input(values, "Time limit, from the start", "timeout", limits["Time limit"], { placeholder: "12h" }),
  ],
  action: (values) => ({ action: "extend", ...values }),
});

/** @type {(tuning: Tuning) => Form} */
function widenForm({ name, parameters, limits }) {
  const all = parameters.filter((each) => each.isSearched);
  const chosen = (/** @type {Values} */ values) => all.find((each) => each.name === values.parameter) ?? all[0];
  const labels = shortenAll(
    all.map((each) => each.name),
    50,
  );
  const options = () => all.map((each, at) => h("option", { value: each.name }, labels[at]));
  return {
    title: `Widen a range of ${name}`,
    verb: "Widen",
    inputs(values) {
      const { name, choices, min, max, range } = chosen(values);
      const onChange = (/** @type {Event} */ event) =>
        Object.assign(values, { parameter: inputOf(event).value, low: "", high: "", choices: "" });
      return [
        h("label", {}, "Parameter", h("select", { value: name, onChange }, options())),
        choices
          ? input(values, "More choices", "choices", range, { placeholder: "with commas between" })
          : [input(values, "New minimum", "low", show(min, 17)), input(values, "New maximum", "high", show(max, 17))],
        limits.Trials !== "no limit" && input(values, "More trials", "trials", limits.Trials, WHOLE),
      ];
    },
    action: (values) => ({ action: "widen", ...values, parameter: chosen(values).name }),
  };
}

/** @type {(tuning: Tuning) => Form} */
const addForm = ({ name, parameters }) => ({
  title: `Add a point to ${name}`,
  verb: "Add",
  inputs: (values) => [
    note("The search chooses what you leave empty."),
    parameters.filter((each) => each.isSearched).map((each) => input(values, each.name, each.name, each.range)),
  ],
  action: (point) => ({ action: "add", point }),
});
