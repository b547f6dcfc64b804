"""Keeps the search's linear algebra on one core. Its matrices are small, and BLAS threads spin on the trials' cores."""

import contextlib
import os
import threading
from collections.abc import Iterator

_variables = set(os.environ)
import threadpoolctl  # noqa: E402

for _name in os.environ.keys() - _variables:  # That import sets one, which local trials would inherit.
    del os.environ[_name]

_LOCK = threading.Lock()


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """The limit holds for the whole process, which may be a notebook, so it is put back."""
    pools = threadpoolctl.get_cached_controller().select(user_api="blas")
    if all(each["num_threads"] == 1 for each in pools.info()):
        yield
        return
    with _LOCK, pools.limit(limits=1):  # Without the lock, a second search could put back the first one's limit.
        yield
