"""The report endpoint's certificate, which is renewed in place."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from pathlib import Path

logger = logging.getLogger(__name__)
_RELOAD_SECONDS = 30


class Certificates:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load()

    def _load(self) -> None:
        self.server_context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key")
        authority = self._folder / "ca.crt"
        # Without one, the certificate must come from an authority that the trials' images already trust.
        self.ca_pem = (authority.read_text() if authority.exists() else "") or None
        self.client_context = ssl.create_default_context(cadata=self.ca_pem)
        self.client_context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As the client does.

    async def keep_fresh(self, reloaded: Callable[[], None]) -> None:
        loaded = self._contents()
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                if (contents := self._contents()) != loaded:
                    self._load()
                    loaded = contents
                    reloaded()
                    logger.info("Reloaded the certificate")
            except OSError as error:
                logger.warning("Cannot reload the certificate", extra={"error": str(error)})

    def _contents(self) -> list[bytes]:
        return [path.read_bytes() for path in sorted(self._folder.glob("*.crt"))]
