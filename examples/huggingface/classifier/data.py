"""The data set: rows of token ids, in NumPy files. `python -m classifier.data data` makes 200 MB of them."""

import sys
from pathlib import Path

import numpy as np

VOCABULARY, LENGTH = 64, 25


def load(folder: str, part: str, rows: int) -> list[dict]:
    """Returns rows from all over the file."""
    tokens = np.load(Path(folder, f"{part}.npy"), mmap_mode="r")
    chosen = np.array(tokens[:: len(tokens) // rows][:rows])
    return [{"input_ids": row.tolist(), "labels": int((row < VOCABULARY // 2).mean() > 0.5)} for row in chosen]


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    for seed, (part, rows) in enumerate({"train": 1_000_000, "validation": 1000}.items()):
        np.save(folder / f"{part}.npy", np.random.default_rng(seed).integers(VOCABULARY, size=(rows, LENGTH)))
