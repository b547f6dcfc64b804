"""Installs what the image lacks into a folder, and prints the outcome as its last line of JSON.

It is the command of a pod with the trials' image: standard library only, from Python 3.9.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import Any


def pip(scratch: Path, lines: list[str], *options: str) -> None:
    (file := scratch / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"]
    env = {**os.environ, "TMPDIR": str(scratch), "PIP_CACHE_DIR": str(scratch / "cache"), "RUNGWISE_CODE_STORE": ""}
    if code := subprocess.run([*command, "--requirement", str(file), *options], env=env).returncode:
        sys.exit(code)


def source_of(chosen: dict[str, Any]) -> str:
    found = chosen["download_info"]
    url, vcs, sha = found["url"], found.get("vcs_info"), found.get("archive_info", {}).get("hash")
    url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
    parts = "&".join(filter(None, [sha, found.get("subdirectory") and f"subdirectory={found['subdirectory']}"]))
    return f"{chosen['metadata']['name']} @ {url}{'#' * bool(parts)}{parts}"


def install(order: dict[str, Any], scratch: Path) -> None:
    """With --target alone, pip would install everything again. So it first only says what is missing."""
    constraints, report, made = scratch / "constraints.txt", scratch / "report.json", scratch / "made"
    constraints.write_text("\n".join(order["constraints"]), encoding="utf-8")
    pip(scratch, order["requirements"], "--constraint", str(constraints), "--dry-run", "--report", str(report))
    chosen = json.loads(report.read_bytes())["install"]
    (made / "site-packages").mkdir(parents=True)
    if chosen:
        options = [line for line in order["requirements"] if line.startswith("-") and line != "--require-hashes"]
        pip(scratch, [*options, *map(source_of, chosen)], "--no-deps", "--target", str(made / "site-packages"))
    versions = sorted(f"{each['metadata']['name']}=={each['metadata']['version']}" for each in chosen)
    (made / "packages.json").write_text(json.dumps(versions))


def main() -> None:
    order = json.loads("".join(sys.argv[1:]))
    image = sorted({f"{each.metadata['Name']}=={each.version}" for each in distributions()})
    folder = Path(order["folder"], hashlib.sha256(repr([sys.version, image]).encode()).hexdigest()[:10])
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            install(order, scratch)
            (scratch / "made").rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    paths = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
    packages = json.loads((folder / "packages.json").read_bytes())
    print(json.dumps({"folder": str(folder / "site-packages"), "paths": paths, "packages": packages}))


if __name__ == "__main__":
    main()
