"""The command that serves the web page."""

import secrets
import socket
import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from rungwise.cli.options import Target


def ui(
    target: Target,
    name: Annotated[str | None, typer.Argument(metavar="TUNING", help="Open at this one, not at the list.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, show_default=False, help="Default: a free one.")] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Show every namespace.")] = False,
) -> None:
    """Show Tunings live in a browser, and steer them."""
    from rungwise.cli import terminal
    from rungwise.sdk import Archive, Cluster, Refused
    from rungwise.ui.guard import Guard
    from rungwise.ui.scope import NO_NAMESPACE, Scope
    from rungwise.ui.server import Server

    with target.open() as store, tempfile.TemporaryDirectory() as private:
        scope, token = Scope(store, () if everywhere else None), secrets.token_urlsafe(24)
        scope.tunings()  # Wrong credentials are better said here than in the page.
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise Refused(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.", 400) from None
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        if name:
            namespace = store.namespace if isinstance(store, Cluster) else NO_NAMESPACE
            address += "#" + urlencode({"tuning": f"{namespace}/{name}"}, safe="/")
        terminal.note(f"Showing the Tunings {scope.place}. Ctrl-C ends it.")
        print(address, flush=True)
        if not no_browser:
            _open_browser(address, Path(private))
        Server(scope, Guard(token), can_steer=not isinstance(store, Archive)).run(listener)


def _open_browser(address: str, private: Path) -> None:
    """Through a file, since every user of the machine can read a command line, and so would see the token."""
    file = private / "open.html"
    file.write_text(f'<meta http-equiv="refresh" content="0;url={address}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
