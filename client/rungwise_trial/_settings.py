"""What the operator tells a trial through its environment."""

from __future__ import annotations

import json
import os
from math import inf


def number_from(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    return _parse(variable, text) if text else default


def _parse(variable: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"{variable} must be a number, got {text!r}") from None
    return int(value) if value.is_integer() else value


class Settings:
    def __init__(self) -> None:
        self.report_url = os.environ["RUNGWISE_REPORT_URL"]
        self.termination_file = os.environ.get("RUNGWISE_TERMINATION_FILE")
        self.objective = os.environ.get("RUNGWISE_OBJECTIVE")
        self.secondary: list[str] = json.loads(os.environ.get("RUNGWISE_COUNTED_METRICS") or "[]")
        self.must_read: list[str] = json.loads(os.environ.get("RUNGWISE_MUST_READ") or "[]")
        self.may_pause = os.environ.get("RUNGWISE_MAY_PAUSE") == "true"
        self.max_steps = number_from("RUNGWISE_MAX_STEPS", inf)
        self.restore_step = number_from("RUNGWISE_RESTORE_STEP", 0)
        self.wait_seconds = number_from("RUNGWISE_WAIT_SECONDS", 30)
        self.exit_wait_seconds = number_from("RUNGWISE_EXIT_WAIT_SECONDS", 600)
        steps = os.environ.get("RUNGWISE_DECISION_STEPS", "").split(",")
        self.decision_steps = sorted(_parse("RUNGWISE_DECISION_STEPS", step) for step in steps if step)

    def decision_after(self, step: float) -> float:
        return next((decision for decision in self.decision_steps if decision > step), inf)
