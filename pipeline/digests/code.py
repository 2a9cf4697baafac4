"""The source files that a module's behaviour comes from: this project's and the user's, not installed libraries'."""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from halrp.errors import InputError
from pipeline.digests.content import digest, digest_bytes
from pipeline.digests.syntax import essence, last_name

PROJECT = ("halrp", "pipeline")
_INSTALLED = {"site-packages", "dist-packages"}


def _locate(module: str) -> Path | None:
    """A module's source file, found without running it or its packages."""
    top, *rest = module.split(".")
    try:
        spec = None if top in sys.stdlib_module_names else find_spec(top)
    except ValueError:  # loaded without a spec, like __main__
        return None
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(f"{spec.name}.{part}", list(spec.submodule_search_locations))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        source = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{source}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


@lru_cache(maxsize=4096)
def _parse(source: bytes, path: Path, package: str) -> tuple[str, tuple[str, ...]]:
    """A digest of the code, apart from comments, docstrings, messages and layout, and the names that it imports."""
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from error
    imported = tuple(_imports(tree, package))
    return digest_bytes(essence(tree).encode()), imported


def is_installed(path: Path) -> bool:
    return not _INSTALLED.isdisjoint(path.parts)


def _walk(roots: Iterable[str]) -> Iterator[tuple[Path, Path, str]]:
    """For each file: its path from `sys.path`, its path on disk, and its digest."""
    waiting = list(roots)
    seen = {"", *PROJECT}  # their __init__ files only list names
    # A method or model that comes from an installed package counts, with the rest of that package.
    followed = {*PROJECT, *(root.partition(".")[0] for root in waiting)} - {"torch"}
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        names = module.split(".")
        parent = ".".join(names[:-1])
        waiting.append(parent)
        path = _locate(module)
        if path is None or (is_installed(path) and names[0] not in followed):
            continue
        is_package = path.stem == "__init__"
        code, imported = _parse(path.read_bytes(), path, module if is_package else parent)
        waiting += imported
        yield Path(*(names if is_package else names[:-1]), path.name), path, code


def file_digests(*roots: str) -> dict[str, str]:
    """Of the files of `roots`, and of all of ours and the user's that they import, by their paths from `sys.path`."""
    return dict(sorted((name.as_posix(), code) for name, _, code in _walk(roots)))


def code_digest(*roots: str) -> str:
    """Changes when one of `file_digests` does."""
    return digest(file_digests(*roots))


def user_files(*roots: str) -> dict[Path, Path]:
    """The user's source files that `roots` need: path relative to `sys.path` -> path on disk."""
    return {name: path for name, path, _ in _walk(roots) if name.parts[0] not in PROJECT and not is_installed(path)}
