"""The Tunings that a server shows."""

import time
from collections.abc import Sequence

from rungwise.sdk import Cluster, NotFound, Store
from rungwise.ui import content
from rungwise.ui.content import Json
from rungwise.ui.feed import Feed
from rungwise.validation.stored import read_tuning

NO_NAMESPACE = "-"


class Scope:
    """`namespaces` widens a cluster's scope to these, or if empty to all."""

    def __init__(self, store: Store, namespaces: Sequence[str] | None = None) -> None:
        self._store, self._namespaces = store, namespaces
        self._feeds: dict[tuple[str, str], Feed] = {}
        if isinstance(store, Cluster) and namespaces is not None:
            self.place = f"in the namespaces {', '.join(namespaces)}" if namespaces else "in this cluster"
        else:
            self.place = store.place

    def tunings(self) -> list[Json]:
        store, now = self._store, time.time()
        if isinstance(store, Cluster) and self._namespaces is not None:
            listed = (each for namespace in self._namespaces for each in store.in_namespace(namespace).tunings())
            found = list(listed) if self._namespaces else store.tunings(all_namespaces=True)
        else:
            found = store.tunings()
        rows = []
        for tuning in (read_tuning(manifest)[0] for manifest in found):
            namespace = tuning.metadata.namespace if isinstance(store, Cluster) else NO_NAMESPACE
            is_running = tuning.status.finished or store.is_running(tuning.name)
            rows.append(content.listed(tuning, now, is_running) | {"namespace": namespace})
        return rows

    def store(self, namespace: str) -> Store:
        if not isinstance(self._store, Cluster):
            return self._store
        allowed = [self._store.namespace] if self._namespaces is None else self._namespaces
        if allowed and namespace not in allowed:
            raise NotFound(f"This page shows only the Tunings {self.place}.")
        return self._store.in_namespace(namespace)

    def feed(self, namespace: str, name: str) -> Feed:
        self._feeds = {key: feed for key, feed in self._feeds.items() if not feed.has_ended}
        if (namespace, name) not in self._feeds:
            self._feeds[namespace, name] = Feed(self.store(namespace), name)
        return self._feeds[namespace, name]

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()
