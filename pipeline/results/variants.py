"""Names for things that differ only in some settings, such as `halrp[alpha=0.8,epochs=5]`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def setting_text(value: Any) -> str:
    """As it would be written after `--set`."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def differing(meanings: Sequence[Mapping[str, Any]], keys: Iterable[str] | None = None) -> list[str]:
    """Those of `keys`, or else of all keys, whose value is not the same in all of `meanings`."""
    if keys is None:
        keys = (key for meaning in meanings for key in meaning)
    return [key for key in dict.fromkeys(keys) if len({setting_text(each.get(key)) for each in meanings}) > 1]


def assignments(meaning: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [f"{key}={setting_text(meaning[key])}" for key in keys if key in meaning]


def variant_name(base: str, meaning: Mapping[str, Any], keys: Iterable[str]) -> str:
    label = ",".join(assignments(meaning, keys))
    return f"{base}[{label}]" if label else base


def base_name(name: str) -> str:
    """Without the settings in brackets."""
    base, _, rest = name.partition("[")
    return base if base and "=" in rest and rest.endswith("]") else name


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that `--set` takes."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
