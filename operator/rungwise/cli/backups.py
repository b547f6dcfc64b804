"""`backup` and `restore`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rungwise.cli.options import Target


def backup(
    target: Target,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TUNING]...", help="Default: all.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
) -> None:
    """Save finished or suspended Tunings, with their Trials, as one file."""
    from rungwise.cli import terminal
    from rungwise.sdk import NotFound
    from rungwise.sdk.backup import dumps
    from rungwise.sdk.files import write_whole

    with target.open() as store:
        if not (names := names or [each["metadata"]["name"] for each in store.tunings()]):
            raise NotFound(f"There is no Tuning {store.place}.")
        backups = [store.backup(name) for name in dict.fromkeys(names)]
    if output:
        write_whole(output, dumps(backups).encode())
    else:
        sys.stdout.write(dumps(backups))
    for each in backups:
        files = f" Its checkpoints in {folder} are not part of that." if (folder := each.checkpoint_folder()) else ""
        terminal.note(f"Saved {each.name} with {len(each.trials)} Trials.{files}")
        if not each.reports and (archive := each.tuning["status"].get("archive")):
            terminal.note(f"Its curves are the Trials' thinned ones. For every report, add --archive {archive['url']}.")


def restore(
    target: Target,
    file: Annotated[str, typer.Argument(metavar="FILE", help="From `rungwise backup`; - is standard input.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[TUNING]...", help="Default: all.")] = None,
) -> None:
    """Bring back saved Tunings, here or on another cluster. Nothing runs again."""
    from rungwise.api.errors import did_you_mean
    from rungwise.sdk import NotFound, Refused
    from rungwise.sdk.backup import loads

    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    backups = {each.name: each for each in loads(content, "The input" if file == "-" else file)}
    for name in set(names or ()) - backups.keys():
        raise NotFound(f"The backup has no Tuning {name!r}.{did_you_mean(name, backups)}")
    with target.open() as store:
        chosen = list(dict.fromkeys(names or backups))
        if taken := sorted({each["metadata"]["name"] for each in store.tunings()}.intersection(chosen)):
            raise Refused(f"Nothing was restored: there is already {', '.join(taken)} {store.place}.")
        for name in chosen:
            store.restore(backups[name])
            print(f"Restored {name} with {len(backups[name].trials)} Trials {store.place}.")
