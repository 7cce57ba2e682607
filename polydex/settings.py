"""The engine's settings. Each is a keyword of `polydex.open` and the environment variable `POLYDEX_<NAME>`."""

import os
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from polydex.model.errors import InvalidRequest


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cache_mb: Annotated[int, Meta(ge=1, description="Memory for cached table and index blocks.")] = 256
    refresh_ms: Annotated[
        int, Meta(ge=0, description="How soon a search index shows a write to eventual reads, unless it is busy.")
    ] = 50
    max_lag: Annotated[
        int, Meta(ge=1, description="Writers wait while a working index is more than this many changes behind.")
    ] = 200_000
    wait_seconds: Annotated[
        float, Meta(gt=0, le=86400, description="How long a read or write waits for an index before it fails.")
    ] = 30.0
    pin_seconds: Annotated[
        float, Meta(gt=0, description="How long a token of a query sorted by `_score` lasts after its page.")
    ] = 300.0
    purge_seconds: Annotated[
        float, Meta(gt=0, le=86400, description="How often the space of expired rows is reclaimed.")
    ] = 60.0

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """Keywords first, then the environment, then defaults."""
        names = {name: f"POLYDEX_{name.upper()}" for name in cls.__struct_fields__}
        found = {name: os.environ[variable] for name, variable in names.items() if os.environ.get(variable)}
        try:
            return msgspec.convert(found | given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidRequest("invalid_setting", f"invalid setting: {error}") from None
