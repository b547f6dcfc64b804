"""Sentences about a Tuning and its trials, shared by the live view, the plain commands and the report."""

import re
from collections import Counter

from rungwise.api.base import show
from rungwise.api.reasons import BLOCKERS, NEEDS_AN_EDIT, QUESTIONS, Reason, TrialPhase, TuningPhase
from rungwise.api.trial import GpuUse, RungResult, Trial
from rungwise.api.tuning import Tuning, TuningStatus
from rungwise.lifecycle import budget, endings, warm_start
from rungwise.lifecycle.status import blocked_trials, held_back_by
from rungwise.local.folder import NAMESPACE
from rungwise.pods.placeholders import as_text
from rungwise.reports import secondary
from rungwise.results.record import Role
from rungwise.sdk import NoResult, Results
from rungwise.sdk.results import STOPPED
from rungwise.views import standings, text


def progress(results: Results) -> tuple[int, int | None]:
    """How many trials have ended, and of how many."""
    state = results.state
    started = state.trials_started
    done = started - len(state.table.live)
    return done, started if results.succeeded else state.spec.max_trials and max(started, state.spec.max_trials)


def stored_trials_done(status: TuningStatus) -> int:
    """From the Tuning alone. A repaired spec starts the search over, and the earlier trials do not count."""
    amounts = status.trials
    ended = status.next_index - status.first_index - amounts.pending - amounts.running - amounts.paused
    return max(0, min(ended, status.trials_started))


def share_done(results: Results, now: float) -> float | None:
    """Of maxTrials or of the budget, whichever will end the Tuning first."""
    done, total = progress(results)
    shares = [done / total] if total else []
    if limit := results.state.spec.budget:
        shares.append(min(1, results.state.ledger.spent(results.clock(now)) / limit.total))
    return max(shares, default=None)


def budget_use(results: Results, now: float) -> str | None:
    limit = results.state.spec.budget
    return budget.describe(limit, results.state.ledger.spent(results.clock(now))) if limit else None


def elapsed(results: Results, now: float) -> float:
    return endings.active_seconds(results.state, results.clock(now))


def time_left(results: Results, now: float) -> float | None:
    """From the pace so far."""
    estimates = [each for each in (_time_for_trials(results, now), _time_for_budget(results, now)) if each is not None]
    if not estimates or results.finished or results.state.spec.suspend or results.unattended_since is not None:
        return None
    limit = endings.time_left(results.state, now)
    return min(estimates if limit is None else [*estimates, limit])


def _time_for_trials(results: Results, now: float) -> float | None:
    """A trial under way counts for the share of a typical trial's steps that it has done."""
    state, (done, total) = results.state, progress(results)
    if not done or not total or done >= total:
        return None
    live = [state.trials[index].status.steps_used for index in state.slots.live]
    typical = (steps_used(results) - sum(live)) / done
    under_way = sum(min(0.9, steps / typical) for steps in live) if typical > 0 else 0
    return elapsed(results, now) * (total - done - under_way) / (done + under_way)


def _time_for_budget(results: Results, now: float) -> float | None:
    """The last trials run with slots to spare, so it is never less than they need."""
    state = results.state
    if state.spec.budget is None or not (spent := state.ledger.spent(now)) or not progress(results)[0]:
        return None
    longest = max((budget.cost_to_finish(state, now, index) for index in state.slots.active), default=0)
    return elapsed(results, now) * max(0, state.spec.budget.total - spent, longest * state.spec.parallelism) / spent


def search_trials(results: Results) -> list[Trial]:
    """Without those that were abandoned when the spec was repaired, and without repeats."""
    return [trial for trial in results.trials if results.state.role_of(trial) is Role.SEARCH]


def steps_used(results: Results) -> float:
    return round(sum(trial.status.steps_used for trial in search_trials(results)), 2)


def steps_saved(results: Results) -> float:
    return round(results.state.ledger.savings.steps, 2)


def time_saved(results: Results) -> tuple[float, float, str]:
    """The seconds that pruning saved, those that were used, and what they are of."""
    statuses = [trial.status for trial in search_trials(results)]
    if used := sum(status.gpu_seconds for status in statuses):
        return results.state.ledger.savings.seconds(per_gpu=True), used, "GPU time"
    return (
        results.state.ledger.savings.seconds(per_gpu=False),
        sum(status.run_seconds for status in statuses),
        "running time",
    )


def counts(results: Results) -> str:
    amounts, state = Counter(map(results.phase_of, search_trials(results))), results.state
    parts = [f"{amounts[phase]} {phase.lower()}" for phase in (STOPPED, *TrialPhase) if amounts[phase]]
    if started := state.confirm.started:
        done, planned = started - len(state.confirm.live), started + state.confirm.due()
        parts.append(f"{done} repeats" if done == planned else f"{done} of {planned} repeats")
    return ", ".join(parts) or "no trials yet"


def unattended_phase(tuning: Tuning) -> str:
    """Returns the phase of a local Tuning that has not ended, and has no process."""
    return tuning.status.phase.value if tuning.status.phase is TuningPhase.SUSPENDED else STOPPED


def stored_blocker(tuning: Tuning, now: float) -> str | None:
    status = tuning.status
    if not status.reason and now - (tuning.metadata.creation_timestamp or now) > 10:
        return "No operator has taken this Tuning up. Check that it runs, and that it watches this namespace."
    is_current = status.observed_generation == tuning.metadata.generation
    return (
        status.message if is_current and status.reason in (*BLOCKERS, Reason.OPERATOR_ERROR, Reason.SUSPENDED) else None
    )


def how_to_resume(results: Results) -> str:
    """Returns what carries on with a Tuning. `resume` would run a function as it was, without any edits."""
    if results.runs_a_function and results.unattended_since is not None:
        return f"another call of `tune` with name={results.tuning.name!r}"
    return f"`rungwise resume {results.tuning.name} {results.source.flags if results.source else ''}".strip() + "`"


def blocker(results: Results, now: float) -> str | None:
    status = results.tuning.status
    if results.unattended_since is not None and not results.finished:
        return f"No process runs it. Carry on with {how_to_resume(results)}, in the environment that it began in."
    if (stored := stored_blocker(results.tuning, now)) or not results.is_current:
        return stored
    blocked = blocked_trials(results.state) if status.reason == Reason.TRIALS_RUNNING else []
    return held_back_by(blocked[0]) if blocked else None


def rungs(results: Results, only_reached: bool = False) -> list[str]:
    lines, scheduler = [], results.state.scheduler
    for (bracket, step), rung in results.state.table.rungs.items():
        line = f"step {show(step)}" + (f" (bracket {bracket})" if len(scheduler.brackets) > 1 else "")
        line += f": {len(rung.losses)} reached, {len(rung.passed)} went on"
        line += f", {len(rung.waiting)} paused" if rung.waiting else ""
        if (cutoff := scheduler.cutoff(rung)) is not None:
            line += f", cut-off {show(cutoff)}"
        if rung.losses or not only_reached:
            lines.append(line)
    return lines


def savings(results: Results) -> str | None:
    scheduler, trials = results.state.scheduler, search_trials(results)
    used, saved = steps_used(results), steps_saved(results)
    if scheduler.makes_clones:
        clones = sum(trial.spec.parent is not None for trial in trials)
        return f"PBT trained {text.count(used, 'step')}, and made {text.count(clones, 'clone')}."
    if not scheduler.stopping_rule or not used:
        return None
    pruned = [trial.status.reason for trial in trials if trial.status.phase is TrialPhase.PRUNED]
    diverged = pruned.count(Reason.DIVERGED)
    also = f" ({infeasible} as infeasible)" if (infeasible := pruned.count(Reason.INFEASIBLE)) else ""
    also += f" and {diverged} diverged" if diverged else ""
    line = (
        f"{scheduler.stopping_rule} stopped {len(pruned) - diverged} of {text.count(len(trials), 'trial')} early{also}"
    )
    if not saved:
        return f"{line}."
    line += f", which saved {show(saved)} of {show(round(used + saved, 2))} steps ({saved / (used + saved):.0%})"
    seconds, spent, what = time_saved(results)
    if not spent or all(trial.status.seconds_per_step is None for trial in trials):
        return f"{line}."
    amount = f"about {text.duration(seconds)}" if seconds >= 1 else "less than 1s"
    return f"{line} and {amount} of {what} ({seconds / (spent + seconds):.0%})."


def gpu_use(gpu: GpuUse) -> str:
    busy = "" if gpu.utilization is None else f"{gpu.utilization:.0%} busy, "
    return f"{busy}at most {gpu.peak_memory / 2**30:.1f} of {gpu.memory / 2**30:.1f} GiB"


def training_share(results: Results) -> str | None:
    status = results.tuning.status
    if status.training_share is None:
        return None
    what = "GPU time" if status.gpu_seconds else "running time"
    return f"{status.training_share:.0%} of the {what} went to training, and the rest to starting and ending trials."


def warnings(results: Results) -> list[str]:
    lines = [f"Warning: {warning}" for warning in results.warnings]
    if results.tuning.status.spec_locked and re.search(r"maxSteps|(metrics|objective)\.\w", " ".join(lines)):
        lines.append("To change the objective, maxSteps or metrics, use another name or `run --replace`.")
    return lines


def winner(results: Results) -> list[str]:
    best, metric = results.best, results.tuning.spec.objective.metric
    title = "Best so far (no trial has run to the end)" if best.provisional else "Best"
    figures = secondary.in_words({metric: best.value} | (best.metrics or {}))
    when = f"as the mean of {text.count(best.runs, 'fresh run')}" if best.runs else f"at step {show(best.step)}"
    lines = [f"{title}: {best.trial}, with {figures}" + (f" {when}" if best.runs or best.step else "")]
    lines += [f"  {name} = {as_text(value)}" for name, value in best.params.items()]
    lines += [f"Checkpoint: {best.checkpoint}"] if best.checkpoint else []
    trial = next((each for each in results.trials if each.name == best.trial), None)
    if trial and trial.spec.parent:
        lines += ["Its weights were trained with this schedule:", *_indented(schedule(results, trial))]
    if results.front:
        title = "The front: no finished trial beats one of these in every objective"
        lines += [title, *_indented(text.table(*standings.front_table(results)))]
    if results.confirmation:
        lines += ["On fresh seeds", *_indented(text.table(*standings.confirmation_table(results)))]
    return [*lines, *filter(None, [results.verdict])]


def schedule(results: Results, trial: Trial) -> list[str]:
    names = text.searched(results.tuning.spec)
    rows = [
        [f"{stage['fromStep']}-{stage['toStep']}", stage["trial"], *text.cells(stage["params"], names)]
        for stage in results.schedule(trial.name)
    ]
    return text.table(["STEPS", "TRIAL", *names], rows)


def conclusion(results: Results, now: float) -> list[str]:
    status = results.tuning.status
    verb = "stopped to ask" if status.reason in QUESTIONS else status.phase.lower()
    lines = [f"{results.tuning.name} {verb} after {text.duration(elapsed(results, now))}"]
    lines[0] += f" ({status.reason}): {counts(results)}."
    if status.reason not in (Reason.MAX_TRIALS_REACHED, Reason.COMPLETED) and not results.verdict:
        lines.append(status.message or "")
    else:
        lines += warm_start.summary(status.warm_start)
    advice = [f"Advice: {each}" for each in results.advice]
    try:
        return [
            *lines,
            *filter(None, [savings(results), training_share(results)]),
            *advice,
            *winner(results),
            *warnings(results),
        ]
    except NoResult:
        return [*lines, *warnings(results)]


def next_steps(results: Results, flags: str) -> list[str]:
    """For a Tuning with failed trials. Running it again does not run them again."""
    name = results.tuning.name
    failed = [each for each in search_trials(results) if each.status.phase is TrialPhase.FAILED]
    if not failed or results.tuning.status.reason in (*NEEDS_AN_EDIT, Reason.TIMED_OUT, Reason.TARGET_REACHED):
        return []
    latest, retry, run = failed[-1].status, f"`rungwise retry {name}{flags}`", f"`rungwise run FILE{flags}"
    if latest.template_hash not in (None, results.state.hashes.template):
        return [f"The failed trials ran before the template changed. Run them again with {retry}."]
    lines = [f"See why with `rungwise explain {name}/{failed[-1].index}{flags}`."]
    if latest.reason in (Reason.NO_OBJECTIVE, Reason.WRONG_STEP_UNIT):
        replace = " --replace" if results.tuning.status.spec_locked else ""
        return [*lines, f"Correct the spec or the script, and {run}{replace}` starts the search over."]
    if not results.state.best:
        return [*lines, f"Fix the cause, and {run}` starts again. If it lay elsewhere, use {retry}."]
    apply = "" if "--local" in flags or "--dir" in flags else f", apply that with {run} --on-change keep`,"
    return [*lines, f"Fix the cause{apply} and run the failed trials again with {retry}. The other results are kept."]


def revision(results: Results, trial: Trial) -> str | None:
    """Names the trial's revision, and what has changed since."""
    since = results.state.revisions.changes_since(own := trial.status.revision)
    return own and f"Revision {own}" + (f". Since then, {since}." if since else ", the present one.")


def explanation(results: Results, trial: Trial, with_log: bool = True) -> list[str]:
    status, parent = trial.status, trial.spec.parent
    lines = [f"{trial.name} (trial {trial.index} of {results.tuning.name}): {text.state(results, trial)}"]
    lines += filter(None, [status.message])
    if not results.state.in_search(trial):
        lines.append("It ran before the search started over, and is no part of it now.")
    lines += filter(None, [revision(results, trial)])
    lines += ["", "Parameters", *(f"  {name} = {as_text(value)}" for name, value in results.params(trial).items())]
    if trial.is_repeat:
        what = "the baseline" if trial.spec.baseline else trial.spec.repeat_of
        lines += ["", f"A fresh run of {what} for confirm, with the seed {results.state.seed_of(trial)}"]
    if parent:
        lines += ["", f"A clone of {parent.trial}, from its checkpoint of step {show(parent.step)}"]
        lines += _indented(schedule(results, trial))
    others = results.trials if results.state.scheduler.makes_clones else ()
    if clones := [each for each in others if each.spec.parent and each.spec.parent.trial == trial.name]:
        lines += ["", "Cloned as " + ", ".join(each.name for each in clones)]
    if status.rungs:
        lines += ["", "Rungs, as they stood when it arrived"]
        lines += [f"  {_judgment(results, trial, result)}" for result in status.rungs]
    if status.closing or (at := standings.step_of_value(results, trial)) != status.step:
        when = "given at its end" if status.closing else f"at step {text.number(at)}"
        lines += ["", "Result", f"  {results.tuning.spec.objective.metric} = {text.number(status.value)}, {when}"]
    if status.metrics:
        lines += ["", "Latest metrics" if status.closing else f"Metrics at step {text.number(status.step) or 0}"]
        lines += [
            f"  {name} = {as_text(value)}" for name, value in {**status.metrics, **(status.attributes or {})}.items()
        ]
    if status.gpus:
        lines += ["", "GPUs", *(f"  {each.index}: {gpu_use(each)}" for each in status.gpus)]
    if status.runs:
        lines += ["", text.count(status.attempts, "attempt")]
    for run in status.runs:
        where = f" on {run.node}" if run.node else ""
        startup = "" if run.startup_seconds is None else f", with a start-up of {run.startup_seconds:.1f}s"
        lines.append(f"  ran for {text.duration(run.ended_at - run.started_at)}{where}{startup}: {run.reason}")
    if status.attempt and status.attempt.restore_from:
        lines += ["", f"Restored step {text.number(status.attempt.restore_step)} from {status.attempt.restore_from}"]
    if status.checkpoint or status.files:
        lines += ["", f"Latest checkpoint: {status.checkpoint or 'removed by checkpoints.keep'}"]
    if command := fetch_command(results, trial):
        lines += ["", "To get its files", f"  {command}"]
    lines += [line for warning in status.warnings for line in ("", f"Warning: {warning}")]
    if with_log and status.phase is TrialPhase.FAILED and status.log_tail:
        lines += ["", "The end of its log", *_indented(status.log_tail.expandtabs().splitlines()[-20:])]
    return lines


def fetch_command(results: Results, trial: Trial) -> str | None:
    """Returns None if the trial can have left nothing to fetch."""
    is_local = results.tuning.metadata.namespace == NAMESPACE
    flags = (
        results.source.flags if results.source else "--local" if is_local else f"-n {results.tuning.metadata.namespace}"
    )
    may_have_files = trial.status.attempts and not trial.status.files and (is_local or results.tuning.spec.checkpoints)
    return f"rungwise fetch {results.tuning.name}/{trial.index} {flags}" if may_have_files else None


def not_kept(results: Results) -> list[str]:
    """This advice is shown at once, since the search may be no use without its files."""
    return [f"Advice: {each}" for each in results.advice if "cannot be fetched" in each]


def _judgment(results: Results, trial: Trial, result: RungResult) -> str:
    scheduler = results.state.scheduler
    outcome = "Stopped here" if trial.status.finished else "Waits here"
    if result.resumed:
        outcome = f"Stopped here, and later taken up again: {result.resumed}"
    elif result.late:
        outcome = "It had trained on before it could be told"
    elif result.passed:
        outcome = "Went on" if scheduler.made_cutoff(result) else "Paused, then went on"
    return f"step {show(result.step)}: {scheduler.explain(result)}. {outcome}."


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
