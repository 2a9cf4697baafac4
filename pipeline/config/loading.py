"""Read a params file, and lay `--set` over it."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from halrp.errors import InputError
from pipeline.config.schema import Config, describe
from pipeline.config.yaml_input import parse_assignment, read_yaml

DEFAULT_FILE = Path("params.yaml")


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    *sections, last = path.split(".")
    if len(sections) > 2 and sections[0] == "methods":  # a method's name may hold dots
        sections = ["methods", ".".join(sections[1:])]
    for section in [*sections, last]:
        key = next((known for known in values if str(known).lower() == section.lower()), section)
        parent = values
        values = dict(parent[key]) if isinstance(parent.get(key), dict) else {}  # YAML's aliases share one dict
        parent[key] = values
    parent[key] = value


def read_values(path: Path | None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """The file's content with `--set` applied, as yet unchecked."""
    values = (read_yaml(path) if path else None) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: must hold `key: value` lines, not {values!r:.80}.")
    for assignment in assignments:
        _assign(values, *parse_assignment(assignment, "sweep.seeds=[0,1,2]"))
    return values


def validate(values: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise describe(error) from None


def find_file(path: Path | None) -> Path | None:
    return path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)


def load_config(path: Path | None = DEFAULT_FILE, assignments: Iterable[str] = ()) -> Config:
    """Also makes the modules beside the file, and those in the current folder, importable."""
    folders = [Path.cwd(), path.absolute().parent] if path else [Path.cwd()]
    for folder in folders:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    return validate(read_values(path, assignments))
