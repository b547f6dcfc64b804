// Pointing at a trial lights it up in every chart.
document.addEventListener("pointerover", (event) => {
  for (const lit of document.querySelectorAll(".lit")) lit.classList.remove("lit");
  const trial = event.target.closest("[data-trial]")?.dataset.trial;
  if (trial === undefined) return;
  for (const shape of document.querySelectorAll(`[data-trial="${trial}"]`)) shape.classList.add("lit");
});
