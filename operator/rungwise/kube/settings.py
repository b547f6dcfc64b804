"""The operator's settings, which the chart passes as environment variables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

REPORT_PORT = 8080
PROBE_PORT = 9090

_CommaList = Annotated[tuple[str, ...], BeforeValidator(lambda text: text.replace(",", " ").split())]


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"RUNGWISE_{name.upper()}", frozen=True)

    pod_name: str = Field(alias="POD_NAME")
    pod_namespace: str = Field(alias="POD_NAMESPACE")
    pod_ip: str = Field(alias="POD_IP")
    service_url: str
    namespaces: _CommaList = ()
    lease_name: str = "rungwise"
    archive_url: str | None = None
    tls_dir: Path | None = None
    allowed_service_accounts: _CommaList = ()
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    public_metrics: bool = False
    trial_series: int = Field(default=0, ge=0)
    report_writes_per_second: float = Field(default=50, gt=0)
    report_bytes_per_second: float = Field(default=262144, gt=0)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls.model_validate({name: value for name, value in environment.items() if value})
