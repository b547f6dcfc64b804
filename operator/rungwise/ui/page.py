"""Puts the page together, to be served or to be saved with its data as one file."""

import base64
import hashlib
import html
from importlib.resources import files
from pathlib import Path

from pydantic_core import to_json

from rungwise.api.base import format_time
from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Trial
from rungwise.sdk import Results
from rungwise.ui import content
from rungwise.ui.content import Json
from rungwise.views import text

POLICY = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
TRIALS_IN_DETAIL = 1000
_FAILURES_IN_DETAIL = 100
_STATIC = Path(__file__).with_name("static")


def script() -> str:
    """The files share one scope, and only `main` runs anything."""
    parts = "\n".join(file.read_text(encoding="utf-8") for file in sorted(_STATIC.glob("*.js")))
    return f'"use strict";\n(() => {{\n{parts}\nmain();\n}})();\n'


def plotly_file() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def live_page() -> str:
    return _document("Rungwise", "", '<script src="page.js"></script>')


def offline_page(results: Results, now: float) -> str:
    scripts = [plotly_file().read_text(encoding="utf-8"), script()]
    hashes = " ".join(
        f"'sha256-{base64.b64encode(hashlib.sha256(each.encode()).digest()).decode()}'" for each in scripts
    )
    data = to_json(_everything(results, now), inf_nan_mode="null").decode().replace("<", "\\u003c")
    body = f'<script type="application/json" id="saved">{data}</script>'
    body += "".join(f"<script>{each}</script>" for each in scripts)
    policy = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}; script-src {hashes}">'
    return _document(f"{results.tuning.name}: Rungwise report", policy, body)


def stored_log(trial: Trial) -> Json:
    return {"text": text.as_on_a_terminal(trial.status.log_tail or ""), "notes": ["This is the stored end of the log."]}


def _everything(results: Results, now: float) -> Json:
    overview = content.overview(results, now)
    failed = [each for each in results.trials if each.status.phase is TrialPhase.FAILED][-_FAILURES_IN_DETAIL:]
    chosen = list({each.index: each for each in [*failed, *results.ranked()]}.values())[:TRIALS_IN_DETAIL]
    return {
        "asOf": f"{format_time(now)[:16].replace('T', ' ')} UTC",
        "tuning": overview,
        "rows": [content.row(results, trial) for trial in results.trials],
        "analysis": content.analysis(results, now),
        "details": {trial.index: content.detail(results, trial, content.POINTS_AMONG_MANY) for trial in chosen},
        "logs": {trial.index: stored_log(trial) for trial in chosen},
    }


def _document(title: str, head: str, body: str) -> str:
    style = (_STATIC / "page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">{head}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<div id="page"></div>
<noscript>This page needs JavaScript.</noscript>
{body}
</body>
</html>
"""
