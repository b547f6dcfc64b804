"""Writes the files that users name."""

import os
import secrets
import shutil
from pathlib import Path


def write_whole(file: Path, content: bytes) -> None:
    """A write that fails leaves the file as it was. A device or a pipe, such as /dev/stdout, is simply written to."""
    if file.exists() and not file.is_file():
        file.write_bytes(content)
        return
    target = file.resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as opened:
            if target.exists():
                shutil.copymode(target, partial)
            opened.write(content)
            opened.flush()
            os.fsync(opened.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    finally:
        partial.unlink(missing_ok=True)
