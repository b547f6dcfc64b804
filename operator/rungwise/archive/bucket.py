"""S3, GCS, Azure or a folder, through obstore. Credentials come from the environment."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from obstore.store import ObjectStore, RetryConfig

CLOUD_PREFIXES = ("s3://", "gs://", "az://", "abfs://", "abfss://")
_ENDPOINTS = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_ENDPOINT", "AZURE_STORAGE_ENDPOINT")


class BucketError(Exception):
    pass


class Denied(BucketError):
    pass


class Bucket:
    """A bad setting raises at each use, and not before."""

    def __init__(self, url: str, region: str | None = None) -> None:
        """A region in the environment wins over `region`."""
        self.url, self.region = url.rstrip("/"), os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        self.region = ((self.region or "").strip() or region) if url.startswith("s3://") else None
        self._opened: ObjectStore | None = None

    def open(self) -> "ObjectStore":
        if self._opened is None:
            with self._errors():
                self._opened = self._new_store()
        return self._opened

    def _new_store(self) -> "ObjectStore":
        from obstore import store

        if not self.url.startswith(CLOUD_PREFIXES):
            if not (folder := Path(self.url.removeprefix("file://") or "/")).is_dir():
                raise ValueError("it is no folder, and does not start with s3://, gs:// or az://.")
            return store.LocalStore(folder)
        for name in (each for each in os.environ if each.startswith(("AWS_", "AZURE_", "GOOGLE_"))):
            value = os.environ[name] = os.environ[name].strip()  # A Secret that is made from a file ends in a newline.
            if name in _ENDPOINTS and not re.fullmatch(r"https?://[^\s/]\S*", value):
                raise ValueError(f"{name} must be an address that starts with http:// or https://, got {value!r}.")
        retries: RetryConfig = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
        if self.region:
            return store.S3Store.from_url(self.url, region=self.region, retry_config=retries)
        return store.from_url(self.url, retry_config=retries)

    def get(self, key: str) -> bytes | None:
        with self._errors(), contextlib.suppress(FileNotFoundError):
            return bytes(self.open().get(key).bytes())
        return None

    def files(self, folder: str) -> dict[str, str]:
        """A version for each key, in the order of the keys."""
        with self._errors():
            found = self.open().list(folder).collect()
        return dict(sorted((each["path"], f"{each['e_tag']} {each['last_modified']}") for each in found))

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            found = self.open().list_with_delimiter(folder or None)["common_prefixes"]
        return sorted(each.rpartition("/")[2] for each in found)

    async def get_async(self, key: str) -> bytes | None:
        with self._errors(), contextlib.suppress(FileNotFoundError):
            return bytes(await (await self.open().get_async(key)).bytes_async())
        return None

    async def put_async(self, key: str, content: bytes, only_if_new: bool = False) -> None:
        with self._errors():
            await self.open().put_async(key, content, use_multipart=False, mode="create" if only_if_new else None)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        if not find_spec("obstore"):
            raise BucketError("The archive needs obstore: install Rungwise with its `archive` extra.")
        from obstore.exceptions import BaseError, PermissionDeniedError

        try:
            yield
        except BaseException as error:
            # obstore panics at some settings, and those two classes cannot be imported.
            if not isinstance(error, BaseError | OSError | ValueError) and "Panic" not in type(error).__name__:
                raise
            cause = " ".join(str(error).partition("Debug source:")[0].split())
            hint = " Set AWS_REGION to the bucket's region." * ("region" in cause and self.url.startswith("s3://"))
            kind = Denied if isinstance(error, PermissionDeniedError) else BucketError
            raise kind(f"Cannot use the archive {self.url}: {cause:.600}{hint}") from None
