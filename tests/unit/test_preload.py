"""What a reused pod imports without being told."""

import pytest

from rungwise_trial.supervisor._imports import leading


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ('"""Doc."""\nimport numpy as np, torch.nn', ["numpy", "torch.nn", "torch._dynamo"]),
        ("from sklearn import svm\nimport rungwise_trial", ["sklearn", "sklearn.svm"]),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", []),
        ("import sets_a_variable\nimport torch", []),
        ("import models.big\nimport pandas", ["scipy", "jax", "jax.numpy", "pandas"]),
        ("import torch\nimport os\nos.environ['TORCHDYNAMO_DISABLE'] = '1'", ["torch"]),
        ("import folder.plain", ["pandas"]),
        ("import comet_ml, torch", []),
        ("import argparse, colorsys, yaml, numpy, isaacgym, torch", ["numpy"]),
        ("import calls_one_that_does, numpy", []),
        ("import merges, numpy", []),
        ("import only_reads, numpy", ["numpy"]),
        ("try:\n  import numpy\nexcept ImportError:\n  pass", ["numpy"]),
        ("try:\n  prepare()\n  import numpy\nexcept ImportError:\n  pass", []),
        ("import (", []),
    ],
)
def test_only_known_libraries_that_come_before_any_other_statement(tmp_path, monkeypatch, script, found):
    files = {
        "train.py": script,
        "sets_a_variable.py": "import os\nos.environ['KERAS_BACKEND'] = 'jax'",
        "calls_one_that_does.py": "x = 1\nif x:\n    import sets_a_variable",
        "merges.py": "from os import environ as E\nE |= {'OMP_NUM_THREADS': '1'}",
        "only_reads.py": "import os\nDATA = os.environ.get('DATA')\nimport pandas",
        "models/__init__.py": "from . import small\n",
        "models/small.py": "import scipy\ndef build(): pass",
        "models/big.py": "from jax import numpy\nimport models",
        "folder/plain.py": "import pandas",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    assert leading(["train.py"]) == leading(["-m", "train"]) == found
