"""Warnings that no single trial can raise, because they come from the spec or from all results together."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rungwise.api.base import show
from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import Trial

_LOWER_IS_BETTER = re.compile(r"\w*loss|err(or)?|r?ms(l)?e|map?e|nll|ppl|perplexity|[wc]er|fid|regret|latency")
_HIGHER_IS_BETTER = re.compile(
    r"acc(uracy)?|au(ro)?c(pr)?|f1|precision|recall|map|m?iou|dice|bleu|rouge\w*|r2|reward|ndcg"
)
_QUALIFIER = re.compile(r"train|val(id(ation)?)?|eval|test|dev|cv|mean|avg|best|final|epoch|step|top|score|rate|[mk]?s")
_INVERTED = {"neg", "negative", "minus", "inv", "inverse", "drop", "gap", "reduction", "at", "per", "under"}
# While the search runs, one short or tied trial may be chance.
_TRIALS_TO_BE_SURE = 3
_EQUAL_CURVES_TO_STOP = 4


def wrong_mode(objective: Objective, best_value: float | None = None) -> str | None:
    """Goes by the last word of the metric's name. A negative value shows a script that has turned the sign itself."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", objective.metric).lower().replace("_", " ")
    words = [word for word in re.findall(r"\b[fr][12]\b|[a-z]+", spaced) if not _QUALIFIER.fullmatch(word)]
    if not words or _INVERTED.intersection(words) or (best_value is not None and best_value < 0):
        return None
    is_lower = bool(_LOWER_IS_BETTER.fullmatch(words[-1]))
    expected = "min" if is_lower else "max" if _HIGHER_IS_BETTER.fullmatch(words[-1]) else objective.mode
    if expected == objective.mode:
        return None
    better, taken = ("lower", "highest") if is_lower else ("higher", "lowest")
    return (
        f"objective.mode is {objective.mode}, so the {taken} {objective.metric} wins, but by its name {better} is "
        f"better. Set objective.mode to {expected}."
    )


class Completions:
    """What the trials that ran to their end have in common."""

    def __init__(self, spec: TuningSpec) -> None:
        self._spec = spec
        self._values: Counter[float] = Counter()
        self._last_steps: Counter[float] = Counter()
        self._curves: dict[int, dict[int, Trial]] = {}
        """These are the trials, by the hash of their curve and their result."""
        self._trials = self._with_curve = self._at_max_steps = self._pruned = 0

    def add(self, trial: Trial, sign: int) -> None:
        """With a sign of -1, takes the trial out again."""
        status = trial.status
        self._pruned += sign * (status.phase is TrialPhase.PRUNED)
        if status.phase is not TrialPhase.SUCCEEDED or self._spec.objective.is_met_by(
            status.value or 0, status.metrics
        ):
            return
        steps = [float(pair.partition(":")[0]) for pair in (status.curve or "").rsplit(" ", 2)[-2:] if pair]
        self._trials += sign
        self._with_curve += sign * (len(steps) > 1 or bool(status.attempt and status.attempt.restore_step))
        # Epochs that count from 0, or reports every 100 steps, end one report short of maxSteps.
        self._at_max_steps += sign * (len(steps) > 1 and 2 * steps[1] - steps[0] >= (self._spec.max_steps or 0))
        for counter, key in ((self._values, status.value or 0), (self._last_steps, steps[-1] if steps else 0)):
            counter[key] += sign
            if not counter[key]:
                del counter[key]
        alike = self._curves.setdefault(curve := hash((status.curve, status.value)), {})
        if sign > 0:
            alike[trial.index] = trial
        elif alike.pop(trial.index) and not alike:
            del self._curves[curve]

    def no_effect(self) -> str | None:
        """A flat objective gives equal results too. But training that moves does not repeat itself digit for digit."""
        if len(self._curves) != 1 or self._pruned or self._trials < _EQUAL_CURVES_TO_STOP:
            return None
        first, *others = next(iter(self._curves.values())).values()
        tuned = [each.name for each in self._spec.parameters if each.float or each.int or len(each.choice or ()) > 1]
        varied = (any(each.spec.params.get(name) != first.spec.params.get(name) for each in others) for name in tuned)
        if len({value for _, value in first.status.points()}) < _TRIALS_TO_BE_SURE or not all(varied):
            return None
        return (
            f"{self._trials} trials with other values of {', '.join(tuned)[:200]} gave the same learning curve, so "
            "the parameters do not reach the training. Check that the script reads them, by these names and types."
        )

    def warnings(self, rungs: Sequence[float], any_pruned: bool, has_ended: bool) -> Iterator[str]:
        if self._trials < (1 if has_ended else _TRIALS_TO_BE_SURE):
            return
        metric = self._spec.objective.metric
        if self._trials > 1 and len(self._values) == 1 and not any_pruned and not self.no_effect():
            yield (
                f"Every trial gave the same {metric}, {show(next(iter(self._values)))}, so the first was taken as "
                "the winner. Check that the script reads the tuned parameters, by these names and types."
            )
        furthest, max_steps = max(self._last_steps), show(self._spec.max_steps or 0)
        if not rungs and self._spec.max_trials == 1 and self._with_curve and not self._at_max_steps:
            yield f"The script ended by itself at step {show(furthest)}, so maxSteps ({max_steps}) had no effect."
        if not rungs or self._at_max_steps:
            return
        in_log = ", and metrics.step to its name in the log" if self._spec.metrics.source == "stdout" else ""
        if not self._with_curve:
            yield (
                f"{metric} came only once, at each trial's end, so no training could be stopped early. Report it "
                "during training too (a progress bar may be drawn only at the end), or leave maxSteps out."
            )
        elif furthest < min(rungs):
            yield (
                f"No trial got beyond step {show(furthest)}, and the first rung is at {show(min(rungs))}, so none was "
                f"judged. Set maxSteps to the last step that the script reports{in_log}."
            )
        else:
            yield (
                f"No trial reaches maxSteps ({max_steps}): the longest ended at step {show(furthest)}, which was taken "
                f"as a whole training. The rungs are placed for {max_steps}. Set maxSteps to the script's last step."
            )
