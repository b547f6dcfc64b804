"""Warnings that no single trial can raise, because they come from the spec or from all results together."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rungwise.api.base import show
from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import TrialStatus

_LOWER_IS_BETTER = re.compile(r"\w*loss|err(or)?|r?ms(l)?e|map?e|nll|ppl|perplexity|[wc]er|fid|regret|latency")
_HIGHER_IS_BETTER = re.compile(
    r"acc(uracy)?|au(ro)?c(pr)?|f1|precision|recall|map|m?iou|dice|bleu|rouge\w*|r2|reward|ndcg"
)
_INVERTED = {"neg", "negative", "minus", "inv", "inverse", "drop", "gap", "reduction"}
# While the search runs, one short or tied trial may be chance.
_TRIALS_TO_BE_SURE = 3


def wrong_mode(objective: Objective, best_value: float | None = None) -> str | None:
    """By the metric's name. A negative value shows a script that has turned the sign itself."""
    words = re.findall(
        r"\b[fr][12]\b|[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", objective.metric).lower().replace("_", " ")
    )
    if _INVERTED.intersection(words) or (best_value is not None and best_value < 0):
        return None
    is_lower, is_higher = (any(map(kind.fullmatch, words)) for kind in (_LOWER_IS_BETTER, _HIGHER_IS_BETTER))
    expected = "min" if is_lower else "max" if is_higher else objective.mode
    if expected == objective.mode:
        return None
    better, taken = ("lower", "highest") if is_lower else ("higher", "lowest")
    return (
        f"objective.mode is {objective.mode}, so the {taken} {objective.metric} wins, but by its name {better} is "
        f"better. Set mode to {expected}, or if this is meant, give the metric another name."
    )


class Completions:
    """What the trials that ran to their end have in common."""

    def __init__(self, spec: TuningSpec) -> None:
        self._spec = spec
        self._values: Counter[float] = Counter()
        self._last_steps: Counter[float] = Counter()
        self._trials = self._with_curve = self._at_max_steps = 0

    def add(self, status: TrialStatus, sign: int) -> None:
        """With a sign of -1, takes the trial out again."""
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

    def warnings(self, rungs: Sequence[float], any_pruned: bool, has_ended: bool) -> Iterator[str]:
        if self._trials < (1 if has_ended else _TRIALS_TO_BE_SURE):
            return
        metric = self._spec.objective.metric
        if self._trials > 1 and len(self._values) == 1 and not any_pruned:
            yield (
                f"Every trial gave the same {metric}, {show(next(iter(self._values)))}, so the first was taken as "
                "the winner. Check that the script reads the tuned parameters, by these names and types."
            )
        if not rungs or self._at_max_steps:
            return
        furthest, max_steps = max(self._last_steps), show(self._spec.max_steps or 0)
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
