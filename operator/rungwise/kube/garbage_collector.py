"""Waits until Kubernetes' garbage collector watches Trials.

It looks for new kinds every 30 s. Asked to orphan a Tuning's Trials before that, it deletes them.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from datetime import datetime

from rungwise.api import API_VERSION, GROUP
from rungwise.backend import ApiError, Kind
from rungwise.kube.api import Address, Api

logger = logging.getLogger(__name__)
_NEW_FOR_SECONDS = 600
_PATIENCE_SECONDS = 120


async def wait_for_garbage_collector(api: Api, namespace: str) -> None:
    """Once the CRDs are old it returns at once, so a restart never depends on the collector."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                try:
                    return await _probe(api, namespace)
                except ApiError as error:
                    logger.warning("Cannot check on the garbage collector", extra={"cause": error.message})
                    await asyncio.sleep(2)
    logger.warning("The garbage collector may not know Trials yet, so --cascade=orphan could lose them")
    return None


async def _probe(api: Api, namespace: str) -> None:
    """Makes a Trial whose owner does not exist, and waits for it to be collected."""
    crd = await api.call("GET", Address("CustomResourceDefinition", name=f"tuningtrials.{GROUP}"))
    if time.time() - datetime.fromisoformat(crd["metadata"]["creationTimestamp"]).timestamp() > _NEW_FOR_SECONDS:
        return
    owner = {"apiVersion": API_VERSION, "kind": Kind.TUNING, "name": "none", "uid": str(uuid.uuid4())}
    metadata = {"generateName": "garbage-collector-check-", "ownerReferences": [owner]}
    trial = {"apiVersion": API_VERSION, "kind": Kind.TRIAL, "metadata": metadata, "spec": {"index": 0, "params": {}}}
    made = await api.call("POST", Address(Kind.TRIAL, namespace), trial)
    while await api.get(Address(Kind.TRIAL, namespace, made["metadata"]["name"])):
        await asyncio.sleep(0.2)
