"""JSON that every reader accepts."""

import json
import math
from collections.abc import Mapping
from typing import Any


def json_line(content: Mapping[str, Any]) -> str:
    """One object on one line. JSON has no NaN or infinity, so these become null."""
    return json.dumps(_finite(content)) + "\n"


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return {key: _finite(item) for key, item in value.items()} if isinstance(value, Mapping) else value
