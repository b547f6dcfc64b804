"""Katib joins a trial's command with spaces and gives it to `sh -c`. Kubernetes, and so Rungwise, uses no shell."""

import re

from rungwise.api.base import Manifest
from rungwise.pods import template

_PARAMETER = re.compile(r"\$\(params\.([^()]*)\)")
_OTHER_REFERENCE = re.compile(r"\$\([\w.]+\)")
_SAME_IN_A_SHELL = re.compile(r"[\w@%+=:,./-]+")


def run_as_katib_does(spec: Manifest, notes: list[str]) -> None:
    """Puts the shell in only where it would split, expand or unquote something."""
    container = template.training_container(spec["template"]["spec"], spec.get("container"))
    command, args = container.get("command") or [], container.get("args") or []
    if not isinstance(command, list) or not isinstance(args, list):
        return
    words = [str(word) for word in (*command, *args)]
    has_shell = words[:2] in (["sh", "-c"], ["bash", "-c"])
    values = {each["name"]: each.get("choice") or [each.get("value", 0)] for each in spec["parameters"]}
    is_assignment = bool(command) and "=" in words[0]
    if len(words) <= 3 if has_shell else not is_assignment and all(_is_plain(word, values) for word in words):
        return
    if not command:
        notes.append(
            "Katib passed args through a shell, which split and unquoted them. Here they reach the image's entrypoint "
            "as they are. Give each word an entry of its own, or set command and convert it again."
        )
        return
    container["command"] = words[:2] if has_shell else ["sh", "-c"]
    container["args"] = [" ".join(words[2:] if has_shell else words)]
    notes.append("The command is joined and run by a shell, as Katib does, because it holds spaces or shell syntax.")


def _is_plain(word: str, values: dict[str, list[object]]) -> bool:
    inserted = [str(value) for name in _PARAMETER.findall(word) for value in values.get(name, ())]
    return all(map(_SAME_IN_A_SHELL.fullmatch, [_OTHER_REFERENCE.sub("x", _PARAMETER.sub("x", word)), *inserted]))
