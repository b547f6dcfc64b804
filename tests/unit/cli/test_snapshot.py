import base64
import io
import subprocess
import tarfile
from random import Random

import pytest

from rungwise.local.machine import expand
from rungwise.sdk import ManifestError, manifests, snapshot
from tests.unit.cli.helpers import manifest


@pytest.fixture
def project(tmp_path):
    for name in ["train.py", "models/net é.py", ".env", ".secrets/key", "__pycache__/a.pyc", "runs/log"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def packed(folder):
    return snapshot.config_map(manifests.check(manifest()).tuning, folder, print)


def shipped(folder):
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed(folder)["binaryData"]["code.tar.gz"]))) as archive:
        assert "client/rungwise_trial/__init__.py" in archive.getnames()
        return {name.removeprefix("source/") for name in archive.getnames() if name.startswith("source/")}


def test_hidden_and_ignored_files_stay_behind(project):
    assert shipped(project) == {"train.py", "models/net é.py", "runs/log"}
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / ".gitignore").write_text("runs\n")
    assert shipped(project) == {"train.py", "models/net é.py"}


def test_the_name_follows_the_content_alone(project):
    before = packed(project)
    (project / "train.py").touch()
    assert packed(project) == before
    (project / "train.py").write_text("changed")
    assert packed(project)["metadata"]["name"] != before["metadata"]["name"]


def test_a_large_folder_is_refused_with_its_largest_file(project):
    (project / "weights.pt").write_bytes(Random(0).randbytes(1_100_000))
    with pytest.raises(ManifestError, match=r"weights.pt \(1100 kB\)"):
        packed(project)


def test_a_link_out_of_the_folder_is_refused(project):
    (project / "models/outside").symlink_to(project / ".env")
    with pytest.raises(ManifestError, match="outside links to"):
        packed(project / "models")


def test_the_templates_own_pythonpath_comes_first():
    given = manifest()
    given["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PYTHONPATH", "value": "/own"}]
    changed = manifests.check(snapshot.with_code(given, "code"))
    assert changed.warnings == []
    assert changed.tuning.spec.template["spec"]["containers"][0]["env"][0]["value"] == "/own:/rungwise-code/client"


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(A)", "1-1"), ("$$(A)", "$(A)"), ("$$$(A)", "$1"), ("$(B)", "$(B)"), ("$A ${A} $(A", "$A ${A} $(A")],
)
def test_a_local_run_expands_variables_as_the_kubelet_does(text, expanded):
    assert expand(text, {"A": "1"}) == expanded
