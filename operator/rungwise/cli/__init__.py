"""The `rungwise` command. Its modules import the rest of the package only inside commands, so --help is quick."""

import io
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Whatever the locale, a file or pipe gets UTF-8, as kubectl expects.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        from rungwise.cli.app import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:  # While it still loads. Later ones are handled where they come.
        sys.exit(130)
