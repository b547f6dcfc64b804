"""Writes seeded programs that tune a random function over a random space, and then call it directly."""

import textwrap
from random import Random

VALUES = [
    *["1.0", "1", "True", "None", "'1'", "0.5", "2**70", "float('inf')", "b'x'", "(1, 2)", "[1, 2]", "{0: 1, 1: 10}"],
    *["{'a': (1.0, {2: None})}", "np.float32(0.1)", "np.int64(5)", "np.arange(3)", "Colour.RED", "helper.Mode.FAST"],
    *["Box", "Box(1)", "Box(2)", "helper.Layer(3)", "helper.Layer", "len", "math.sqrt", "(lambda: 1)", "(lambda: 2)"],
    *["helper.scaled", "frozenset('ab')", "pathlib.Path('a')", "decimal.Decimal('0.1')", "'x' * 3000", "np.float16"],
]
RANGES = ["rungwise.uniform(0, 1)", "rungwise.log_uniform(1e-3, 1)", "rungwise.integer(1, 9)", "range(0, 9, 3)"]
# Each is what the caller does first, and what the function then looks at.
SET_UPS = [
    ("settings.ROWS = 5000", "settings.ROWS"),
    ("settings.TABLE['a'] = (1, Box(4))", "helper.from_table()"),
    ("helper.Layer.width = 7", "helper.Layer(2).size()"),
    ("settings.ARGS = argparse.Namespace(n=Box(3))", "settings.ARGS.n"),
    ("helper.scaled = lambda x: x * 9", "helper.twice(2)"),
    ("helper.register('new', Box(8))", "helper.lookup('new')"),
    ("settings.DEPTH_2 = 12", "getattr(settings, 'DEPTH_2', None)"),
    ("helper.remember(6)", "helper.recalled()"),
    ("counter = 3", "bump() + counter"),
    ("settings.ROWS = 77", "inside()"),
    ("", "late()"),
    ("sys.argv += ['--epochs', '3']", "sys.argv[1:]"),
    ("os.environ['WEEK'] = '7'", "os.environ['WEEK']"),
    ("np.seterr(divide='raise')", "np.geterr()"),
    ("decimal.getcontext().prec = 4", "decimal.Decimal(1) / 3"),
    ("np.random.seed(4)", "np.random.rand()"),
    ("big = np.arange(200_000.0)", "(big.__iadd__(1)[-1], big.flags.writeable)"),
    ("", "pickle.loads(pickle.dumps((Box(1), helper.Layer(1), Colour.RED, bump)))"),
    ("settings.ROWS = 21", "in_workers('fork', rows)"),
    ("", "in_workers('spawn', Box(2).double)"),
]
FILES = {
    "settings.py": "import os\nROWS, TABLE, ARGS = 10, {}, None\nPASSWORD = 'made-up' + '-password'\n",
    "lazy/__init__.py": "",
    "lazy/part.py": "from . import other\nimport settings\nVALUE = other.BASE + settings.ROWS\n",
    "lazy/other.py": "BASE = 40\n",
    "helper.py": """
        import enum, functools, settings
        from settings import TABLE
        Mode = enum.Enum("Mode", "FAST SLOW")
        class Layer:
            width = 1
            def __init__(self, depth): self.depth = depth
            @property
            def area(self): return self.width * self.depth
            def size(self): return self.area + settings.ROWS
        def scaled(x): return x
        def twice(x): return scaled(scaled(x))
        def from_table(table=TABLE): return table.get("a"), TABLE.get("a")
        def make_registry():
            entries = {}
            def lookup(name): return entries[name]
            return entries.__setitem__, lookup
        register, lookup = make_registry()
        def remember(value):
            global memory
            memory = value
        @functools.cache
        def recalled(): return memory
    """,
}
PROGRAM = """
import argparse, dataclasses, decimal, enum, hashlib, math, multiprocessing, os, pathlib, pickle, random, sys
import numpy as np
import helper, rungwise, settings

Colour = enum.Enum("Colour", "RED GREEN")
@dataclasses.dataclass
class Box:
    size: int
    def double(self): return self.size * 2
def bump():
    global counter
    counter += 1
    return counter
def rows(): return settings.ROWS
def inside():
    from settings import ROWS
    return ROWS
def late():
    from lazy import part
    return part.VALUE
def in_workers(how, job):
    with multiprocessing.get_context(how).Pool(1) as pool:
        return pool.apply(job)
def shown(value):
    if isinstance(value, dict):
        return [(shown(key), shown(each)) for key, each in value.items()]
    if isinstance(value, (list, tuple, frozenset)):
        return type(value).__name__, (sorted if isinstance(value, frozenset) else list)(map(shown, value))
    if callable(value):
        return value() if value.__name__ == "<lambda>" and not value.__code__.co_argcount else value.__name__
    return type(value).__name__, value.size() if type(value) is helper.Layer else repr(value)
def objective(params):
    seen = repr(shown([params, {looks}]))
    print(seen)
    return int(hashlib.sha256(seen.encode()).hexdigest()[:12], 16)

if __name__ == "__main__":
    {set_ups}
    space, options = {space}, {{}}
    if "IMAGE" in os.environ:
        options = dict(cluster=rungwise.Cluster(os.environ["NAMESPACE"]), image=os.environ["IMAGE"])
    results = rungwise.tune(objective, space, trials=8, name="demo", **options)
    assert [each.status.phase for each in results.trials] == ["Succeeded"] * 8
    for trial in results.trials:
        if (pid := os.fork()) == 0:  # So that each direct call starts from this state.
            os._exit(objective(results.params(trial)) != trial.status.value)
        assert os.waitpid(pid, 0)[1] == 0, trial.status.log_tail
    given = [each for entry in (space["a"], space["b"]["c"]["d"]) for each in entry]
    chosen = [results.params(trial)[name] for trial in results.trials for name in ("a", "b.c.d")]
    assert set(map(id, chosen)) <= set(map(id, given))
"""


def write_program(folder, seed, parts):
    """The programs of `parts` consecutive seeds, from a multiple of that, use every value and every set-up."""
    values, set_ups = (
        Random(seed // parts).sample(each, len(each))[seed % parts :: parts] for each in (VALUES, SET_UPS)
    )
    rng = Random(seed)
    half = len(values) // 2
    inner = f"{{'c': {{'d': [{', '.join(values[half:])}]}}, 'r': {rng.choice(RANGES)}, 'weights': {{0: 1.0}}}}"
    space = f"{{'a': [{', '.join(values[:half])}], 'b': {inner}, 'e': {rng.choice(RANGES)}}}"
    steps = "; ".join(step for step, _ in set_ups if step) or "pass"
    looks = ", ".join(look for _, look in set_ups)
    for name, text in (FILES | {"search.py": PROGRAM.format(looks=looks, set_ups=steps, space=space)}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
