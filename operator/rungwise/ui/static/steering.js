// The buttons and forms that change a Tuning.

let outcome = null;

const outcomeOfAction = () => h("div", { role: "status" }, outcome && h(outcome.failed ? "p.problem" : "p.advice", {}, outcome.text));
const post = (action) => request(feed.path, { method: "POST", body: JSON.stringify(action) });

async function act(action) {
  try {
    outcome = { text: (await post(action)).message };
  } catch (error) {
    outcome = { text: error.message, failed: true };
  }
  render();
}

function tuningActions(tuning) {
  if (!tuning.canSteer) return null;
  const [label, action] = tuning.suspended ? ["Resume", "resume"] : ["Suspend", "suspend"];
  return controls(
    (!tuning.finished || tuning.suspended) && button(label, () => act({ action }), { "data-key": "suspension" }),
    button("Extend…", () => extendForm(tuning)),
    tuning.parameters.length > 0 && [button("Widen a range…", () => widenForm(tuning)), button("Add a point…", () => addForm(tuning))],
    feed.ranked.some((row) => row.phase === "Failed") && button("Retry failed trials", () => act({ action: "retry" })),
  );
}

function trialActions(trial, { canStop, canRetry }) {
  if (!feed.tuning.canSteer) return null;
  const stop = () => openForm(`Stop trial ${trial}?`, "Stop", note("It ends as cancelled, and can be retried."), () => ({ action: "stop", trial }));
  return controls(canStop && button("Stop…", stop), canRetry && button("Retry", () => act({ action: "retry", trial })));
}

const input = (label, name, attributes) => h("label", {}, label, h("input", { name, autocomplete: "off", ...attributes }));
const wholeInput = (label, name) => input(label, name, { type: "number", min: 1 });
const rangeOf = (each) => (each.choices ? each.choices.join(", ") : isNumber(each.min) ? `${show(each.min)} to ${show(each.max)}` : "");

function extendForm({ name, budgetUnit }) {
  const inputs = [
    wholeInput("More trials", "trials"),
    budgetUnit === "steps" && wholeInput("More steps of budget", "steps"),
    budgetUnit && budgetUnit !== "steps" && input("More GPU time", "gpu_time", { placeholder: "2h" }),
    wholeInput("Trials at a time", "parallelism"),
    input("New time limit", "timeout", { placeholder: "12h" }),
  ];
  openForm(`Extend ${name}`, "Extend", inputs, (values) => ({ action: "extend", ...values }));
}

function widenForm({ parameters }) {
  const options = parameters.map((each) => h("option", { value: each.name }, shorten(`${each.name}: ${rangeOf(each)}`, 60)));
  const inputs = [
    h("label", {}, "Parameter", h("select", { name: "parameter" }, options)),
    input("New minimum", "low", { type: "number", step: "any" }),
    input("New maximum", "high", { type: "number", step: "any" }),
    input("Or more choices, with spaces between", "choices"),
    wholeInput("More trials", "trials"),
  ];
  openForm("Widen a range", "Widen", inputs, (values) => ({ action: "widen", ...values }));
}

function addForm({ parameters }) {
  const inputs = parameters.map((each) => input(each.name, each.name, { placeholder: shorten(rangeOf(each), 60) }));
  openForm("Add a point", "Add", [note("The search chooses what you leave empty."), inputs], (point) => ({ action: "add", point }));
}

// A refusal leaves the form open, with what was typed.
function openForm(title, verb, content, toAction) {
  const [problem, submit] = [h("p.problem", { role: "alert" }), h("button.primary", {}, verb)];
  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim()));
    submit.disabled = true;
    try {
      outcome = { text: (await post(toAction(values))).message };
      dialog.close();
    } catch (error) {
      problem.textContent = visible(error.message);
      submit.disabled = false;
    }
    render();
  }
  const form = h("form", { onsubmit }, h("h2", {}, title), content, problem, controls(submit, button("Cancel", () => dialog.close())));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
