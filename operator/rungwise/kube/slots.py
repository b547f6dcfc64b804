"""How many calls to the API server each namespace may have under way."""

import asyncio
from enum import Enum
from weakref import WeakValueDictionary


class Lane(Enum):
    """A call never waits behind another namespace's, nor behind one of another lane."""

    URGENT = "verdicts, and what frees a GPU"
    ROUTINE = "other reads and status writes"
    CREATE = "what may hang in an admission webhook"
    LIST = "whose answers are large"
    TOKEN = "TokenReviews"


_SLOTS = {Lane.URGENT: 16, Lane.ROUTINE: 8, Lane.CREATE: 8, Lane.LIST: 2, Lane.TOKEN: 8}


class Slots:
    def __init__(self) -> None:
        self._semaphores: WeakValueDictionary[tuple[str, Lane], asyncio.Semaphore] = WeakValueDictionary()

    def __call__(self, namespace: str, lane: Lane) -> asyncio.Semaphore:
        return self._semaphores.setdefault((namespace, lane), asyncio.Semaphore(_SLOTS[lane]))
