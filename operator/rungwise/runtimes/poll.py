"""What the supervisor of a reused pod says when it asks for work."""

from pydantic import Field

from rungwise.api.base import Model


class Finished(Model):
    id: str
    exit_code: int = Field(ge=-255, le=255)
    log_tail: str = ""
    out_of_memory: bool = False
    termination_message: str = ""


class Poll(Model):
    slot: int | None = Field(default=None, ge=0, lt=64)
    running: str | None = None
    finished: Finished | None = None
