"""Read YAML 1.2, as DVC does, within limits."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from halrp.errors import InputError

MAX_BYTES = 1 << 18
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded


def _check_size(text: bytes | str, where: str) -> None:
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor or ""] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor or ""] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{where}: nested more than {MAX_DEPTH} levels deep.")
        if total > MAX_VALUES:
            raise InputError(f"{where}: its aliases expand to more than {MAX_VALUES:,} values.")


def parse_yaml(text: bytes | str, where: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{where}: larger than the limit of {MAX_BYTES >> 10} KiB.")
    try:
        _check_size(text, where)
        return YAML(typ="safe", pure=True).load(text)
    except InputError:
        raise
    except (YAMLError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or f"not UTF-8 YAML: {str(error).splitlines()[0]}"
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{where}{line}: {problem}") from error


def parse_assignment(assignment: str, example: str) -> tuple[str, Any]:
    """The key and the value of one `--set`."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {assignment}: write it as KEY=VALUE, like {example}.")
    return key.strip(), parse_yaml(text, f"--set {key}")


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
