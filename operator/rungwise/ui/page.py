"""Puts the page together, to be served or to be saved with its data as one file."""

import base64
import html
import secrets
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from pydantic_core import to_json

from rungwise.api.base import format_time
from rungwise.api.trial import Trial
from rungwise.sdk import Results
from rungwise.ui import content, curves
from rungwise.ui.analyses import ANALYSES
from rungwise.ui.content import Json
from rungwise.ui.scope import NO_NAMESPACE
from rungwise.views import text
from rungwise.views.failures import failures

POLICY = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_TRIALS_IN_DETAIL, _FAILURES_IN_DETAIL = 1000, 100
_STATIC = Path(__file__).with_name("static")


def modules() -> dict[str, Path]:
    return {file.name: file for file in sorted(_STATIC.glob("*.js"))}


def libraries() -> dict[str, Path]:
    """These come with Python packages, so that installing needs no Node."""
    return {
        "vue.global.js": Path(str(files("trame_client") / "module" / "vue3-www" / "vue.global.js")),
        "plotly.min.js": Path(str(files("plotly") / "package_data" / "plotly.min.js")),
    }


def live_page() -> str:
    head = "".join(f'<link rel="modulepreload" href="scripts/{name}">' for name in modules())
    head += '<link rel="preload" as="script" href="scripts/plotly.min.js">'
    body = '<script src="scripts/vue.global.js"></script><script type="module" src="scripts/app.js"></script>'
    return _document("Rungwise", head, body)


def offline_page(all_results: Sequence[Results], now: float) -> str:
    """It holds what the server would answer, and each module as a data address."""
    answers = {path: answer for each in all_results for path, answer in _answers(each, now).items()}
    listed = [content.listed(each.tuning, now, each.unattended_since is None) for each in all_results]
    answers["tunings"] = {"place": "in this report", "tunings": [each | {"namespace": NO_NAMESPACE} for each in listed]}
    answers["comparison"] = content.compared({f"{NO_NAMESPACE}/{each.tuning.name}": each for each in all_results}, now)
    saved = {"asOf": f"{format_time(now)[:16].replace('T', ' ')} UTC", "answers": answers}
    imports = {f"page/{name}": _as_data_address(file) for name, file in modules().items()}
    nonce = secrets.token_hex(16)
    scripts = [
        ('type="application/json" id="saved"', to_json(saved, inf_nan_mode="null").decode().replace("<", "\\u003c")),
        *(("", file.read_text(encoding="utf-8")) for file in libraries().values()),
        ('type="importmap"', to_json({"imports": imports}).decode()),
        ('type="module"', 'import "page/app.js";'),
    ]
    body = "".join(f'<script nonce="{nonce}" {kind}>{source}</script>' for kind, source in scripts)
    policy = f"""<meta http-equiv="Content-Security-Policy" content="{POLICY}; script-src 'nonce-{nonce}'">"""
    return _document(f"{', '.join(each.tuning.name for each in all_results)}: Rungwise report", policy, body)


def stored_log(trial: Trial) -> Json:
    return {"text": text.as_on_a_terminal(trial.status.log_tail or ""), "notes": ["This is the stored end of the log."]}


def _as_data_address(module: Path) -> str:
    """A relative import has nothing to start from in a data address, so each goes through the import map."""
    source = module.read_bytes().replace(b'from "./', b'from "page/')
    return f"data:text/javascript;base64,{base64.b64encode(source).decode()}"


def _answers(results: Results, now: float) -> dict[str, object]:
    overview, ranked = content.overview(results, now), [each.index for each in results.ranked()]
    failed = sorted(index for each in failures(results) for index in each.trials)[-_FAILURES_IN_DETAIL:]
    chosen = [results.state.trials[index] for index in list(dict.fromkeys(failed + ranked))[:_TRIALS_IN_DETAIL]]
    rows = [content.row(results, trial) for trial in results.trials]
    answers: dict[str, object] = {
        "": {"cursor": "saved", "whole": True, "tuning": overview, "rows": rows},
        "/curves": curves.curves(results, chosen, [name for family in overview["metrics"] for name in family]),
        **{f"/analyses/{name}": analyse(results, now) for name, analyse in ANALYSES.items()},
        **{f"/trials/{trial.index}": content.detail(results, trial) for trial in chosen},
        **{f"/trials/{trial.index}/log": stored_log(trial) for trial in chosen},
    }
    return {f"tunings/{NO_NAMESPACE}/{results.tuning.name}{path}": answer for path, answer in answers.items()}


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
