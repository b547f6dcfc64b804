"""What `--code`, `--data` and `--requirements` take from this machine, and what `fetch` may write."""

import base64
import io
import subprocess
import tarfile
from pathlib import Path
from random import Random

import pytest

from rungwise.files.channel import on_this_machine
from rungwise.files.download import download
from rungwise.files.selection import data_files
from rungwise.files.trees import Tree
from rungwise.local.machine import expand
from rungwise.sdk import ManifestError, SpecError, TransferError, manifests, requirements
from rungwise.sdk.project import Project
from rungwise.sdk.snapshot import Snapshot
from tests.unit.cli.helpers import manifest


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def project(tmp_path):
    names = ["train.py", "models/net é.py", ".env", ".secrets/key", "__pycache__/a.pyc", "runs/log"]
    write(
        tmp_path, {name: name for name in [*names, "output/demo-0a1b2c-3/model", "best/rungwise-trial.json", "best/w"]}
    )
    return tmp_path


def packed(folder, **data):
    return Snapshot(Project(folder, data), print).config_map("demo")


def shipped(folder, **data):
    content = base64.b64decode(packed(folder, **data)["binaryData"]["code.tar.gz"])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        assert "client/rungwise_trial/__init__.py" in archive.getnames()
        return {name.removeprefix("source/") for name in archive.getnames() if name.startswith("source/")}


def test_hidden_and_ignored_files_data_and_results_are_no_code(project):
    assert shipped(project) == {"train.py", "models/net é.py", "runs/log"}
    assert shipped(project, train=project / "runs") == {"train.py", "models/net é.py"}
    (project / ".gitignore").write_text("runs\n")
    assert shipped(project) == {"train.py", "models/net é.py"}
    subprocess.run(["git", "init", "--quiet", project], check=True)
    write(project, {"env/pyvenv.cfg": "", "env/lib/big.py": ""})
    assert shipped(project) == {"train.py", "models/net é.py"}


@pytest.mark.parametrize("variable", [("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1"), ("PATH", "/nowhere")])
def test_nothing_is_shipped_when_git_fails(project, monkeypatch, variable):
    subprocess.run(["git", "init", "--quiet", project], check=True)
    for name, value in (variable, ("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")):
        monkeypatch.setenv(name, value)
    with pytest.raises(ManifestError, match="git cannot say what it ignores"):
        packed(project)


def test_the_name_follows_the_content_alone(project):
    before = packed(project)
    (project / "train.py").touch()
    assert packed(project) == before
    (project / "train.py").write_text("changed")
    assert packed(project)["metadata"]["name"] != before["metadata"]["name"]


def test_a_link_out_of_the_code_is_refused(project):
    (project / "models/outside").symlink_to(project / ".env")
    for folder, data in ((project / "models", {}), (project, {}), (None, {"train": project / "models"})):
        with pytest.raises(ManifestError, match="outside links to"):
            packed(folder, **data)


def test_an_editors_copy_of_the_manifest_is_no_code(project):
    write(project, dict.fromkeys(["search.yaml.old", "search.yaml~"], "apiVersion: rungwise.dev/v1alpha1"))
    Snapshot(Project(project), print).add_to(given := manifest(), "claim", ())
    assert not [name for name in given["spec"]["fingerprints"] if "search" in name]


def test_an_export_is_no_change_unless_the_code_may_read_it(project):
    def named():
        Snapshot(Project(project), print).add_to(given := manifest(), "claim", ())
        return {name for name in given["spec"]["fingerprints"] if name.endswith((".csv", ".json"))}

    write(
        project, {"trials.csv": "", "best.json": "", "rows.csv": "", "own.json": '"rows.csv"', "train.py": "'own.json'"}
    )
    assert named() == {"the file own.json", "the file rows.csv"}
    write(project, {"train.py": "open(f'{name}.json')"})
    assert "the file best.json" in named()


@pytest.mark.parametrize("line", ["--find-links wheels", "wheels/a.whl", "./wheels/a.whl[fast] ; python_version > '3'"])
def test_a_rebuilt_wheel_changes_the_requirements(tmp_path, line):
    def listed(content):
        write(tmp_path, {"r.txt": line, "wheels/a.whl": content})
        return Project(tmp_path, requirements=tmp_path / "r.txt").applied_to(manifest(), None)["spec"]["requirements"]

    assert listed("one") == listed("one") != listed("two")


def test_a_template_that_kubectl_has_stripped_of_its_code_is_refused(project):
    Snapshot(Project(project), print).add_to(given := manifest(), "claim", ())
    given["spec"]["template"]["spec"]["containers"] = manifest()["spec"]["template"]["spec"]["containers"]
    with pytest.raises(SpecError, match="has lost the code"):
        manifests.check(given)


def test_data_keeps_its_hidden_parts_but_not_secrets(tmp_path):
    write(tmp_path, dict.fromkeys(["a.zarr/.zarray", ".env", ".git/config", ".aws/credentials"], ""))
    assert list(data_files(tmp_path)) == ["a.zarr/.zarray"]


def test_the_templates_own_pythonpath_comes_first(project):
    given = manifest()
    given["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PYTHONPATH", "value": "/own"}]
    Snapshot(Project(project), print).add_to(given, "claim", ())
    assert manifests.check(given).warnings == []
    assert given["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "/own:/rungwise-code/client"


@pytest.mark.parametrize("seed", range(4))
def test_files_arrive_whole_whatever_an_earlier_try_has_left(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rng, root, said = Random(seed), tmp_path / "volume", []
    files = {f"{rng.choice(['', 'a/', 'a b/é/'])}{at}": rng.randbytes(rng.choice([0, 9, 2**20 + 7])) for at in range(6)}
    write(tmp_path / "data", files)
    tree = Tree("data", tmp_path, data_files(tmp_path / "data"), print)
    halves = {file.key: files[name][: file.size // 2] for name, file in tree.files.items()}
    write(root / "owners/me/partial", halves)
    write(tmp_path / "home", {name: rng.choice([each[:5], b"other", each + b"more"]) for name, each in files.items()})
    with on_this_machine() as channel:
        tree.upload(channel, str(root), "me", said.append)
        there = {name: (str(root / "trees" / tree.hash / name), len(each)) for name, each in files.items()}
        download(channel, there, tmp_path / "home", print)
        channel.ask("remove", root=str(root), owner="me", folder=str(root / "none"), in_use=[])
    assert {name: path.read_bytes() for name, path in data_files(tmp_path / "home").items()} == files
    assert not any(path.is_file() for path in root.rglob("*"))


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "a/../../out", "..\\out", "link/out"])
def test_a_name_from_the_volume_never_leads_out_of_the_folder(tmp_path, name):
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path)
    with on_this_machine() as channel, pytest.raises(TransferError, match="would lie outside"):
        download(channel, {name: (__file__, 1)}, folder, print)


def test_requirements_are_read_as_pip_reads_them(tmp_path):
    main = "# Tools\r\nnumpy>=2  # why\r\n-r more/base.txt\r\n-e .[fast]\r\nx==1 \\\r\n  --hash=sha256:ab\r\n"
    own = '[project]\ndependencies = ["own"]\noptional-dependencies = {fast = ["numba"]}'
    more = {"more/base.txt": "-c pins.txt\n-i https://${TOKEN}@example.com", "more/pins.txt": "numpy<3"}
    write(tmp_path, {"requirements.txt": main.encode("utf-16"), "pyproject.toml": own, **more})
    packages = ["numpy>=2", "-i https://${TOKEN}@example.com", "own", "numba", "x==1 --hash=sha256:ab"]
    assert requirements.read(tmp_path / "requirements.txt") == (
        {"packages": packages, "constraints": ["numpy<3"]},
        True,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [("-i https://me:made-up@example.com", "a password"), ("-r r.txt", "itself"), ("-r no", "No such")],
)
def test_requirements_that_cannot_travel_are_refused(tmp_path, text, words):
    write(tmp_path, {"r.txt": text})
    with pytest.raises(ManifestError, match=words):
        requirements.read(Path(tmp_path, "r.txt"))


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(A)", "1-1"), ("$$(A)", "$(A)"), ("$$$(A)", "$1"), ("$(B)", "$(B)"), ("$A ${A} $(A", "$A ${A} $(A")],
)
def test_a_local_run_expands_variables_as_the_kubelet_does(text, expanded):
    assert expand(text, {"A": "1"}) == expanded
