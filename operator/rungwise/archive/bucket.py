"""S3, GCS, Azure or a folder, through obstore. Credentials come from the environment."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obstore.store import RetryConfig

CLOUD_PREFIXES = ("s3://", "gs://", "az://", "abfs://", "abfss://")


class BucketError(Exception):
    pass


class Bucket:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        try:
            from obstore import store
        except ModuleNotFoundError:
            raise BucketError("The archive needs obstore: install Rungwise with its `archive` extra.") from None
        with self._errors():
            if url.startswith(CLOUD_PREFIXES):
                retries: RetryConfig = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
                self._store = store.from_url(url, retry_config=retries)
            elif (folder := Path(url.removeprefix("file://"))).is_dir():
                self._store = store.LocalStore(folder)
            else:
                raise BucketError(f"The archive {url} is no folder, and does not start with s3://, gs:// or az://.")

    def get(self, key: str) -> bytes | None:
        with self._errors(), contextlib.suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def files(self, folder: str) -> dict[str, str]:
        """A version for each key, in the order of the keys."""
        with self._errors():
            found = self._store.list(folder).collect()
        return dict(sorted((each["path"], f"{each['e_tag']} {each['last_modified']}") for each in found))

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            found = self._store.list_with_delimiter(folder or None)["common_prefixes"]
        return sorted(each.rpartition("/")[2] for each in found)

    async def get_async(self, key: str) -> bytes | None:
        with self._errors(), contextlib.suppress(FileNotFoundError):
            return bytes(await (await self._store.get_async(key)).bytes_async())
        return None

    async def put_async(self, key: str, content: bytes) -> None:
        with self._errors():
            await self._store.put_async(key, content, use_multipart=False)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = " ".join(str(error).partition("Debug source:")[0].split())
            raise BucketError(f"Cannot use the archive {self.url}: {cause:.600}") from None
