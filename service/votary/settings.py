"""Every setting of a server: the options of `votary serve` and the limits, each also `VOTARY_<NAME>`.

An argument overrides the environment, which overrides the default. `state`, `database` and `files` are always
filled in, so no other module has to know their defaults.
"""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ensembles.definition.messages import describe_problems
from ensembles.errors import VotaryError

MIB = 2**20
MIN_WARM_SECONDS = 30


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _port(value: Any) -> Any:
    # Kubernetes sets VOTARY_PORT=tcp://… in every pod that sees a Service named votary.
    return 8000 if str(value).startswith("tcp://") else value


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Size = Annotated[ByteSize, Field(gt=0)]


class Settings(BaseSettings):
    """docs/settings.md says what each one does."""

    model_config = SettingsConfigDict(env_prefix="VOTARY_", env_ignore_empty=True, populate_by_name=True)

    folder: Path = Field(Path("models"), validation_alias="VOTARY_DIR")
    host: str = "127.0.0.1"
    port: Annotated[int, BeforeValidator(_port), Field(ge=0, le=65535)] = 8000
    workers: PositiveInt = 1
    state: Path = Field(default_factory=lambda given: given["folder"] / ".votary")
    database: str = Field(
        default_factory=lambda given: f"sqlite:///{given['state'].absolute() / 'votary.db'}"
    )
    files: str = Field(default_factory=lambda given: str(given["state"].absolute() / "files"))
    record: PositiveFloat | None = None
    mlflow_ensemble: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    public: bool = False
    admin_token: str | None = Field(None, repr=False)
    api_keys: Names = Field((), repr=False)
    feedback_keys: Names = Field((), repr=False)
    no_pickle: bool = False
    imports: Names = Field((), validation_alias="VOTARY_IMPORT")
    trusted_types: Names = ()

    max_body: Size = ByteSize(128 * MIB)
    max_upload: Size = ByteSize(4096 * MIB)
    max_rows: PositiveInt = 1_000_000
    max_explain_rows: PositiveInt = 10_000
    max_wait: PositiveFloat = 5
    max_queue: PositiveInt = 1024
    max_queue_bytes: Size = ByteSize(256 * MIB)
    max_spool: Size = ByteSize(8192 * MIB)
    max_backlog: Size = ByteSize(256 * MIB)
    feedback_bytes: Size = ByteSize(1024 * MIB)
    feedback_days: PositiveFloat = 30
    outcome_bytes: Size = ByteSize(1024 * MIB)
    outcome_days: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 90
    member_timeout: PositiveFloat = 30
    member_threads: PositiveInt = 4
    extra_processes: Annotated[int, Field(ge=0)] = 16
    member_memory: Size = ByteSize(8192 * MIB)
    client_timeout: PositiveFloat = 30
    idle_timeout: PositiveInt = 75
    drain_delay: Annotated[int, Field(ge=0)] = 1
    drain_timeout: PositiveInt = 25
    keep_versions: PositiveInt = 20
    build_nice: Annotated[int, Field(ge=0, le=19)] = 10
    build_standby: bool = True
    build_timeout: PositiveFloat = 600
    build_memory: Size = ByteSize(8192 * MIB)

    @property
    def warm_timeout(self) -> float:
        """For a native member's first answer, which may have to import or connect to something."""
        return max(self.member_timeout, MIN_WARM_SECONDS)

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def local_only(self) -> bool:
        """Whether the server is for this machine's programs, which then need no key."""
        return self.loopback and not (self.api_keys or self.feedback_keys or self.public)


def is_loopback(host: str) -> bool:
    """Whether a host name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_settings(**options: Any) -> Settings:
    """Settings from the options that were given (not None) and the environment, or one clear error."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = "VOTARY_" + str(problem["loc"][0]).upper().removeprefix("VOTARY_")
        cause = describe_problems([{**problem, "loc": (name,)}], {name: problem["input"]})
        raise VotaryError(f"A setting is not valid. {cause}", code="bad_setting") from None
