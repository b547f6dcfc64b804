"""The options that commands share, and what they point at."""

import dataclasses
import inspect
import re
import shlex
from collections.abc import Callable
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from rungwise.sdk import Store


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    REFUSED = 4
    NEEDS_AN_ANSWER = 5
    BLOCKED = 6
    WEAK_RESULT = 7
    INTERRUPTED = 130


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


OnChange = Annotated[
    Literal["keep", "restart"] | None,
    typer.Option(help="If the code or the template has changed: keep the old results, or restart."),
]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print objects in place of text.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A YAML or JSON manifest; - is standard input.")]
Name = Annotated[str | None, typer.Argument(metavar="TUNING", help="May be left out if there is only one.")]
TrialName = Annotated[str, typer.Argument(metavar="TRIAL", help="Its name, TUNING/INDEX or TUNING/best.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace, as for kubectl.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context.")]
Kubeconfig = Annotated[Path | None, typer.Option(help="The kubeconfig file.")]


@dataclasses.dataclass(frozen=True)
class Target:
    namespace: Namespace = None
    context: Context = None
    kubeconfig: Kubeconfig = None
    local: Annotated[bool, typer.Option("--local", help="Use this machine and no cluster.")] = False
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Where local results are, instead of .rungwise. Implies --local.")
    ] = None
    archive: Annotated[
        str | None, typer.Option(metavar="URL", help="Read from this archive, such as s3://bucket/prefix.")
    ] = None

    @property
    def is_local(self) -> bool:
        return self.local or self.folder is not None

    @property
    def flags(self) -> str:
        """What a suggested command needs in order to reach the same place."""
        given = {"-n": self.namespace, "--context": self.context, "--kubeconfig": self.kubeconfig, "--dir": self.folder}
        given["--archive"] = self.archive
        words = "".join(f" {option} {shlex.quote(str(value))}" for option, value in given.items() if value)
        return words or (" --local" if self.local else "")

    def open(self, default_namespace: str | None = None) -> "Store":
        from rungwise.cli.terminal import note
        from rungwise.sdk import Archive, Cluster, Local

        if self.archive:
            if self.is_local or self.context or self.kubeconfig:
                raise typer.BadParameter("--archive needs no cluster and no local folder; only -n goes with it.")
            return Archive(self.archive, self.namespace, note)
        if not self.is_local:
            return Cluster(self.namespace or default_namespace, self.context, self.kubeconfig, note)
        if self.namespace or self.context or self.kubeconfig:
            raise typer.BadParameter("-n, --context and --kubeconfig are for a cluster, not for --local or --dir.")
        return Local(self.folder, note) if self.folder else Local(notify=note)


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of Target in place of the command's first parameter."""
    shared = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(Target).parameters.values()]
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared]

    def call(**given: Any) -> None:
        command(Target(**{each.name: given.pop(each.name) for each in shared}), **given)

    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def pick_tuning(store: "Store", name: str | None) -> str:
    from rungwise.sdk import NotFound

    if name is not None:
        return name
    names: list[str] = [manifest["metadata"]["name"] for manifest in store.tunings()]
    if not names:
        raise NotFound(f"There is no Tuning {store.place}.")
    if len(names) > 1:
        raise typer.BadParameter(f"name one of the Tunings {store.place}: {', '.join(names[:20])}")
    return names[0]


def pick_trial(store: "Store", given: str) -> tuple[str, str]:
    """The Tuning's name, and what picks the trial within it."""
    from rungwise.api.errors import did_you_mean
    from rungwise.lifecycle.names import child_name, is_trial_of
    from rungwise.sdk import NotFound
    from rungwise.validation.stored import read_tuning

    name, slash, key = given.rpartition("/")
    if slash or re.fullmatch(r"\d+|best", key):
        return pick_tuning(store, name or None), key
    tunings = [read_tuning(manifest)[0] for manifest in store.tunings()]
    for tuning in tunings:
        if given.startswith(child_name(tuning, "")):
            return tuning.name, given
    if restored := next((each for each in tunings if is_trial_of(each, given)), None):
        return restored.name, given
    problem, names = f"There is no trial {given!r} {store.place}.", [tuning.name for tuning in tunings]
    if given in names:
        raise NotFound(f"{problem} That is a Tuning; write {given}/INDEX or {given}/best.")
    close = did_you_mean(given, names).replace("mean", "mean the Tuning", 1)
    raise NotFound(f"{problem} Write its whole name, TUNING/INDEX or TUNING/best.{close}")
