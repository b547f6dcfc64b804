"""Rungwise from Python: `Cluster().run(tuning)` or `Local().run(tuning)` gives `Results`."""

from rungwise.api.errors import RevisionChanged, SpecError
from rungwise.files.channel import TransferError
from rungwise.sdk.archive import Archive
from rungwise.sdk.backup import Backup
from rungwise.sdk.cluster import Cluster
from rungwise.sdk.errors import FunctionError, ManifestError, NoResult, NotFound, Refused, RungwiseError
from rungwise.sdk.local import Local
from rungwise.sdk.manifests import load
from rungwise.sdk.results import Results
from rungwise.sdk.store import Store

__all__ = [
    "Archive",
    "Backup",
    "Cluster",
    "FunctionError",
    "Local",
    "ManifestError",
    "NoResult",
    "NotFound",
    "Refused",
    "Results",
    "RevisionChanged",
    "RungwiseError",
    "SpecError",
    "Store",
    "TransferError",
    "load",
]
