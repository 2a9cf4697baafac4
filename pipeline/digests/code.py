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
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(f"{spec.name}.{part}", list(folders)) if spec and folders else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        source = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{source}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


@lru_cache(maxsize=4096)
def _parse(source: bytes, path: Path, package: str) -> tuple[str, tuple[str, ...]]:
    """A digest of the code, apart from comments, docstrings and layout, and the names that it imports."""
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from error
    for node in ast.walk(tree):
        has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_body and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return digest_bytes(ast.unparse(tree).encode()), tuple(_imports(tree, package))


def _walk(roots: Iterable[str]) -> Iterator[tuple[str, Path, str]]:
    waiting, seen = list(roots), {""}
    # A method or model that comes from an installed package counts, with the rest of that package.
    followed = {*PROJECT, *(root.partition(".")[0] for root in waiting)} - {"torch"}
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        parent, top = module.rpartition(".")[0], module.partition(".")[0]
        if module not in PROJECT:  # their __init__ files only list names
            waiting.append(parent)
            path = _locate(module)
            if path and (top in followed or not _INSTALLED & set(path.parts)):
                code, imported = _parse(path.read_bytes(), path, module if path.stem == "__init__" else parent)
                waiting += imported
                yield module, path, code


def code_digest(*roots: str) -> str:
    """Changes when the code of `roots`, or of anything of ours or the user's that they import, changes."""
    return digest({module: code for module, _, code in _walk(roots)})


def user_files(*roots: str) -> dict[Path, Path]:
    """The user's source files that `roots` need: path relative to `sys.path` -> path on disk."""
    files = {}
    for module, path, _ in _walk(roots):
        if module.partition(".")[0] not in PROJECT and not _INSTALLED & set(path.parts):
            files[Path(*path.parts[-(module.count(".") + 1 + (path.stem == "__init__")) :])] = path
    return files
