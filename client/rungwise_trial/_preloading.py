"""Whether a reused pod is importing its shared modules, before there is a trial."""

from __future__ import annotations

is_under_way = False


def refuse(call: str) -> None:
    if is_under_way:
        raise RuntimeError(f"it calls rungwise_trial.{call} on import, before there is a trial")
