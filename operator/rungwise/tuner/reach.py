"""Follows a function through the user's own code, to find the variables that it can read, and no others."""

import dis
import re
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_BY_NAME = {"getattr", "hasattr", "attrgetter", "globals", "eval", "import_module", "__import__"}
_IMPORTS_BY_NAME = {"import_module", "__import__", "resolve_name", "locate", "instantiate", "get_class", "get_method"}
_ALL_AT_ONCE = {"vars", "dir", "__dict__", "getmembers"}
_PER_TRIAL = {"params", "seed", "name", "output_dir", "data_dir", "restore_from", "restore_step"}
_MOST_PATHS = 2000
_TRIALS_VARIABLES = tuple(f"RUNGWISE_{each}" for each in ("PARAMS", "TRIAL", "SEED", "CHECKPOINT", "RESTORE"))


def is_own(module: object) -> bool:
    """True for the main script or notebook and the user's source files, as opposed to installed packages."""
    if not isinstance(module, ModuleType) or sys.modules.get(vars(module).get("__name__", "")) is not module:
        return False
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), "")
    return module.__name__ == "__main__" or _is_own_place(module.__name__, str(place))


def _is_own_place(name: str, place: str) -> bool:
    is_ours = name.partition(".")[0] in ("rungwise", "rungwise_trial")
    is_source = place.endswith(".py") or bool(place and Path(place).is_dir())
    return is_source and not (is_ours or place.startswith(INSTALLED) or "-packages" in place)


def locate(name: str) -> ModuleSpec | None:
    """Finds a module on the path, and imports nothing."""
    parent = name.rpartition(".")[0]
    if parent and not ((above := locate(parent)) and above.submodule_search_locations is not None):
        return None
    places = list(above.submodule_search_locations or ()) if parent and above else None
    return PathFinder.find_spec(name.rpartition(".")[2], places)


def asks_for_its_trial(module: ModuleType) -> bool:
    """True if importing it calls the client, or reads one of its variables."""
    try:
        code = compile(Path(vars(module).get("__file__") or "").read_bytes(), "", "exec")
    except (OSError, SyntaxError):
        return False
    ops = [each for each in dis.get_instructions(code) if each.opname in ("LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")]
    calls_the_client = "rungwise_trial" in code.co_names and _PER_TRIAL.intersection(each.argval for each in ops)
    return bool(calls_the_client) or any(str(each).startswith(_TRIALS_VARIABLES) for each in code.co_consts)


def libraries_of(module: ModuleType) -> set[str]:
    """Returns the installed modules that importing this one brings along, as far as its variables show."""
    values = [each for each in vars(module).values() if isinstance(each, ModuleType | FunctionType | type)]
    names = {each.__name__ if isinstance(each, ModuleType) else each.__module__ for each in values}
    return {name for name in names if not is_own(sys.modules.get(name))}


class Reach:
    def __init__(self, texts: Iterable[str], is_sparing: bool) -> None:
        """If `is_sparing`, it leaves out what it is in doubt of. That suits a cluster, where a gap is an error."""
        self.names, self.texts, self._is_sparing = set[str](), set(texts), is_sparing
        self.paths = set[str]()
        """These are texts in its data that may name a file."""
        self.modules: dict[str, ModuleType] = {}
        """These are the user's own that it reaches."""
        self.libraries = set[str]()
        self.sources: dict[str, bytes] = {}
        """These are the files of own modules that only the function imports, by their paths."""
        self._globals: defaultdict[str, set[str]] = defaultdict(set)
        self._attributes, self._held, self._passed_on = set[str](), set[str](), set[str]()
        self._spelled_out: defaultdict[str, set[str]] = defaultdict(set)
        self._seen = set[int]()

    @property
    def looks_up_names(self) -> bool:
        return bool(self.names & (_BY_NAME | _ALL_AT_ONCE | _IMPORTS_BY_NAME))

    @property
    def words(self) -> set[str]:
        """These are the names that it may look up while it runs."""
        texts = (each for each in self.texts if "eval" in self.names or each.replace(".", "").isidentifier())
        return {word for each in texts for word in re.findall(r"\w+", each)} if self.names & _BY_NAME else set()

    def note_text(self, text: str) -> None:
        """Follows a name such as `models.build`, as in a configuration of Hydra."""
        if len(self.paths) < _MOST_PATHS:
            self.paths.add(text)
        name, _, attribute = text.replace(":", ".").rpartition(".")
        while name and name not in sys.modules:
            name, _, attribute = name.rpartition(".")
        if name and is_own(module := sys.modules[name]) and attribute in vars(module):
            self.modules[name] = module
            self._globals[name].add(attribute)

    def follow_texts(self) -> None:
        """Takes in the modules that the code found so far may import by a name that it works out."""
        for text in list(self.texts):
            self.note_text(text)
        for name, module in list(sys.modules.items()) if self.names & _IMPORTS_BY_NAME else ():
            if name != "__main__" and is_own(module):
                if name in self.texts or name.rpartition(".")[2] in self.texts:
                    self.hold(module)
                elif not self._is_sparing and vars(module).get("__file__"):
                    self.modules[name] = module

    def hold(self, module: ModuleType) -> None:
        """The code has the module itself, and so can read its attributes."""
        self._held.add(module.__name__)
        self.modules[module.__name__] = module

    def note_function(self, function: FunctionType) -> None:
        self.names.add(function.__name__)
        if is_own(module := sys.modules.get(function.__globals__.get("__name__", ""))):
            assert module is not None
            self.modules[module.__name__] = module
        if id(function.__code__) not in self._seen:
            self._seen.add(id(function.__code__))
            self._note_code(function.__code__, function.__globals__)

    def wanted(self, name: str) -> list[str]:
        """Returns those of a module's variables that the code found so far can read."""
        variables, found = vars(self.modules[name]), set(self._globals[name])
        is_spelled_out = self._is_sparing and name in self._spelled_out and name not in (*self._passed_on, "__main__")
        is_held = name in self._held and not is_spelled_out
        found |= self._attributes if is_held else self._spelled_out.get(name, set())
        reads_itself = found & {"globals", "eval"} or ("__name__" in found and "modules" in self.names)
        if self.names & _BY_NAME and (is_held or reads_itself):
            parts = tuple(each for each in self.texts if len(each) > 2 and each.isidentifier())
            is_alike = (
                key for key in variables if callable(variables[key]) and (key.startswith(parts) or key.endswith(parts))
            )
            found |= {*self.words, *is_alike}
        if "*" in self._globals[name] or (name in self._passed_on and self.names & _ALL_AT_ONCE):
            found |= variables.keys()
        return sorted(each for each in found & variables.keys() if not each.startswith("__"))

    def _note_code(self, code: CodeType, variables: dict[str, object]) -> None:
        own, ops = self._globals[str(variables.get("__name__"))], list(dis.get_instructions(code))
        self.names.update(code.co_names)
        self.texts.update(_texts(code.co_consts))
        own.update(re.findall(r"@(\w+)", " ".join(_texts(code.co_consts))))  # As in a query of pandas.
        for place, op in enumerate(ops):
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                own.add(op.argval)
                self._note_use(variables.get(op.argval), ops, place)
            elif op.opname in ("LOAD_FAST", "LOAD_DEREF") and op.argval in (*code.co_names, *code.co_freevars):
                self._note_use(sys.modules.get(op.argval), ops, place)
            elif op.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                self._attributes.add(op.argval)
            elif op.opname == "IMPORT_NAME":
                level, parts = [each.argval for each in ops[:place] if each.opname != "EXTENDED_ARG"][-2:]
                package = str(variables.get("__package__") or "")
                name = resolve_name("." * level + op.argval, package) if level and package else op.argval
                self._globals[name].update(parts or ())
                if parts:
                    self._spelled_out[name].update(parts)
                for each in (name, *(f"{name}.{part}" for part in parts or ())):
                    self._note_import(each)
        for text in _texts(code.co_consts) if {"import_module", "__import__"} & set(code.co_names) else ():
            self._note_import(text)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._note_code(inner, variables)

    def _note_use(self, value: object, ops: list[dis.Instruction], place: int) -> None:
        """A module is either followed by the name of one of its variables, or passed on to who knows what."""
        following = (each for each in islice(ops, place + 1, None) if each.opname != "EXTENDED_ARG")
        while isinstance(value, ModuleType):
            if (op := next(following)).opname not in ("LOAD_ATTR", "LOAD_METHOD") or op.argval in _ALL_AT_ONCE:
                self._passed_on.add(value.__name__)
                return
            self._spelled_out[value.__name__].add(op.argval)
            value = vars(value).get(op.argval)

    def _note_import(self, name: str) -> None:
        if not all(map(str.isidentifier, name.split("."))):
            return
        if parent := name.rpartition(".")[0]:
            self._note_import(parent)
        if is_own(module := sys.modules.get(name)):
            assert module is not None
            self.hold(module)
        elif module:
            self.libraries.add(name)
        elif (found := locate(name)) and found.origin and _is_own_place(name, found.origin):
            is_package = found.submodule_search_locations is not None
            if (path := name.replace(".", "/") + ("/__init__.py" if is_package else ".py")) not in self.sources:
                self.sources[path] = Path(found.origin).read_bytes()
                variables: dict[str, object] = {"__name__": name, "__package__": name if is_package else parent}
                self._note_code(compile(self.sources[path], found.origin, "exec"), variables)


def _texts(constants: Iterable[object]) -> Iterator[str]:
    for each in constants:
        yield from [each] if isinstance(each, str) else _texts(each) if isinstance(each, tuple | frozenset) else ()
