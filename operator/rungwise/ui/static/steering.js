// Buttons that change a Tuning. Each opens a dialog, which shows the effect before it happens.

import { reasonOf, request, useResource } from "./api.js";
import { button, component, controls, h, inputOf, warning } from "./view.js";

/** The second half of a double click must not press whatever has taken the first button's place. @type {(act: () => unknown) => (event: MouseEvent) => void} */
const onlyOnce = (act) => (event) => (event.detail > 1 ? event.preventDefault() : act());

/** A dialog lives within its page, so leaving the page closes it. */
export const Steering = component(
  (/** @type {() => {feed: Feed, title: Child, forms: Record<string, Form | false>}} */ given) => {
    const open = Vue.shallowRef(/** @type {Form | undefined} */ (undefined));
    const outcome = Vue.ref("");

    Vue.watch(
      () => given().feed.tuning.isAttended,
      () => (outcome.value = ""),
    );

    /** @param {string} [done] */
    function close(done) {
      open.value = undefined;
      outcome.value = done ?? outcome.value;
    }

    return () => {
      const { feed, title, forms } = given();
      const buttons = Object.entries(forms).map(
        ([label, form]) =>
          form &&
          button(
            label,
            onlyOnce(() => (open.value = form)),
            { key: label },
          ),
      );
      return [
        h("div.title", {}, title, feed.canSteer && h("div.controls", {}, buttons.filter(Boolean))),
        h("div", { role: "status" }, Boolean(outcome.value) && h("p.advice", {}, h("b", {}, "Done: "), outcome.value)),
        open.value && Dialog({ feed, form: open.value, close }),
      ];
    };
  },
);

const Dialog = component((/** @type {() => {feed: Feed, form: Form, close(done?: string): void}} */ given) => {
  const { feed, form, close } = given();
  const element = Vue.shallowRef(/** @type {HTMLDialogElement | undefined} */ (undefined));
  const values = Vue.reactive(/** @type {Values} */ ({}));
  const state = Vue.reactive({ isAccepted: false, isSending: false, problem: "" });
  const filled = () =>
    Object.fromEntries(
      Object.entries(values)
        .map(([key, value]) => [key, value.trim()])
        .filter(([, value]) => value),
    );
  const action = () => ({ ...form.action(filled()), uid: feed.tuning.uid });
  const body = () => JSON.stringify(action());
  /** @type {Loaded<Preview>} */
  const preview = useResource(
    body,
    // The spec may change while the form is open, and the last change may not have shown yet.
    () => JSON.stringify([given().feed.tuning.parameters, given().feed.tuning.limits]),
    0,
    (body) => request(`${feed.path}/preview`, { method: "POST", body }),
  );
  Vue.watch(body, () => Object.assign(state, { isAccepted: false, problem: "" }));
  Vue.onMounted(() => element.value?.showModal());

  /** A refusal leaves the form open, with what was typed. @param {Event} event */
  async function onSubmit(event) {
    event.preventDefault();
    state.isSending = true;
    try {
      const confirmed = Boolean(preview.value?.loss);
      /** @type {Preview} */
      const { effects = [] } = await request(feed.path, {
        method: "POST",
        body: JSON.stringify({ ...action(), confirmed }),
      });
      element.value?.close();
      close(effects.join(" "));
    } catch (error) {
      Object.assign(state, { isSending: false, problem: reasonOf(error) ?? "The server did not answer." });
    }
  }

  return () => {
    const { effects, loss, refusal } = preview.value ?? {};
    const isUntouched = form.inputs && Object.keys(filled()).every((key) => key === "parameter");
    const mustAccept = Boolean(loss && form.inputs);
    const onChange = (/** @type {Event} */ event) => (state.isAccepted = inputOf(event).checked);
    const disabled = !effects || state.isSending || (mustAccept && !state.isAccepted);
    const content = [
      h("h2", {}, form.title),
      form.inputs?.(values),
      h(
        "div.effect",
        { role: "status" },
        effects?.map((each) => h("p", {}, each)),
        Boolean(loss) && warning(loss),
      ),
      mustAccept &&
        h("label.accept", {}, h("input", { type: "checkbox", checked: state.isAccepted, onChange }), " I accept that"),
      h("p.problem", { role: "alert" }, state.problem || preview.error || (!isUntouched && refusal)),
      controls(
        h("button.primary", { disabled, onClick: onlyOnce(() => {}) }, form.verb),
        button(
          "Cancel",
          onlyOnce(() => element.value?.close()),
        ),
      ),
    ];
    return h(
      "dialog",
      { ref: element, "aria-label": form.title, onClose: () => close() },
      h("form", { onSubmit }, content),
    );
  };
});
