"""What of a source file can decide a result, spelled the same under every version of Python."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}
_LOG_METHODS = {"debug", "info", "warning", "warn", "error", "exception", "critical", "log", "print", "write", "echo"}
_LOGGER = re.compile(r"_*(log|logger|logging|getlogger|warnings|console|click|tqdm|stdout|stderr)", re.IGNORECASE)
_PURE_FUNCTIONS = {"len", "repr", "round", "str", "type"}
_PURE_NODES = (ast.Attribute, ast.BinOp, ast.FormattedValue, ast.IfExp, ast.JoinedStr, ast.keyword, ast.UnaryOp)
_TEXT_METHODS = {"format", "join", "strip"}


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _is_text(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return True
        case ast.BinOp(left, ast.Add(), right):
            return _is_text(left) or _is_text(right)
        case ast.BinOp(left, ast.Mod()):
            return _is_text(left)
        case ast.IfExp(_, body, other):
            return _is_text(body) and _is_text(other)
        case ast.Call(ast.Attribute(text, method)):
            return method in _TEXT_METHODS and _is_text(text)
    return False


def _effects(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a message that could do more than make text, such as a call that draws a random number."""
    if isinstance(node, ast.Constant | ast.Name | ast.operator | ast.unaryop | ast.expr_context):
        return
    if isinstance(node, ast.Call):
        is_pure = isinstance(node.func, ast.Name) and node.func.id in _PURE_FUNCTIONS
        is_pure = is_pure or (_is_text(node) and last_name(node) != "join")  # joining uses up an iterator
    else:
        is_pure = isinstance(node, _PURE_NODES)
    if is_pure and not (isinstance(node, ast.IfExp) and [*_effects(node.body), *_effects(node.orelse)]):
        for child in ast.iter_child_nodes(node):
            yield from _effects(child)
    elif isinstance(node, ast.Call) and _is_text(node):
        yield from node.args
    else:
        yield node


def _reduced(*parts: ast.AST) -> ast.expr:
    return ast.Tuple([effect for part in parts for effect in _effects(part)], ast.Load())  # type: ignore[misc]


def _loads(node: ast.AST) -> Counter[str]:
    return Counter(each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))


class _Messages:
    """Finds the messages of one file."""

    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef) and node in tree.body}
        defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.printers = {"print", "warn"} - defined
        self.inspected: set[str] = set()  # the exceptions whose text the file's code reads
        for handler in nodes:
            if isinstance(handler, ast.ExceptHandler) and handler.type and self._reads_text(handler):
                self.inspected |= {last_name(node) for node in ast.walk(handler.type)}

    def _reads_text(self, handler: ast.ExceptHandler) -> bool:
        def reads(node: ast.AST) -> bool:
            if isinstance(node, ast.Raise) or self.output(node):
                return False
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):  # it only keeps the exception
                return False
            if isinstance(node, ast.Name):
                return node.id == handler.name
            return any(map(reads, ast.iter_child_nodes(node)))

        return any(map(reads, handler.body))

    def output(self, node: ast.AST) -> ast.Call | None:
        """The call, if `node` is a statement that only prints, logs or warns."""
        if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
            return None
        call = node.value
        if any(each.arg == "file" and last_name(each.value) not in ("stdout", "stderr") for each in call.keywords):
            return None
        if isinstance(call.func, ast.Attribute):
            owner = last_name(call.func.value)
            writes_a_file = call.func.attr == "write" and owner not in ("tqdm", "stdout", "stderr")
            return call if call.func.attr in _LOG_METHODS and _LOGGER.fullmatch(owner) and not writes_a_file else None
        return call if isinstance(call.func, ast.Name) and call.func.id in self.printers else None

    def error(self, node: ast.AST) -> ast.Call | None:
        """The call, if `node` raises a new exception whose text nothing here reads."""
        if not isinstance(node, ast.Raise) or not isinstance(node.exc, ast.Call):
            return None
        return None if self.inspected & {last_name(node.exc), "Exception", "BaseException"} else node.exc

    def variables(self, function: ast.AST) -> set[str]:
        """Those that the function uses for nothing but a whole argument of a message."""
        as_messages: Counter[str] = Counter()
        shared = set()
        for node in ast.walk(function):
            call = self.output(node) or self.error(node)
            if call:
                as_messages.update(argument.id for argument in call.args if isinstance(argument, ast.Name))
            elif isinstance(node, ast.Global | ast.Nonlocal):
                shared.update(node.names)
        return {name for name, count in _loads(function).items() if count == as_messages[name]} - shared


class _Silencer(ast.NodeTransformer):
    def __init__(self, messages: _Messages) -> None:
        self.messages = messages
        self.variables: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self.variables
        self.variables = self.messages.variables(node)
        self.generic_visit(node)
        self.variables = outer
        return node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        if isinstance(node.value, ast.Constant):  # a docstring
            return None
        call = self.messages.output(node)
        if call is None:
            return node
        effects = [effect for part in (*call.args, *call.keywords) for effect in _effects(part)]
        return ast.Expr(_reduced(*effects)) if effects else None

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_message = all(isinstance(target, ast.Name) and target.id in self.variables for target in node.targets)
        if is_message and _is_text(node.value):
            node.value = _reduced(node.value)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        call = self.messages.error(node)
        if call:
            call.args = [_reduced(argument) if _is_text(argument) else argument for argument in call.args]
            for keyword in call.keywords:
                if keyword.arg in ("message", "msg") and _is_text(keyword.value):
                    keyword.value = _reduced(keyword.value)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        if node.msg and not self.messages.inspected & {"AssertionError", "Exception", "BaseException"}:
            node.msg = _reduced(node.msg) if list(_effects(node.msg)) else None
        return node


def _pieces(node: ast.AST) -> list[Any]:
    """Of an f-string or a format. Versions of Python cut their literal text into different pieces."""
    pieces: list[Any] = [""]
    for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
        if isinstance(part, ast.Constant):
            pieces[-1] += part.value
        else:
            pieces += [part, ""]
    return pieces


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if not isinstance(value, ast.AST):
        return ascii(value)  # `repr` depends on the version of Unicode
    if isinstance(value, ast.JoinedStr):
        return f"Text{_spell(_pieces(value))}"
    if isinstance(value, ast.FormattedValue):
        return f"Field{_spell([value.value, value.conversion, _pieces(value.format_spec or ast.Constant(''))])}"
    # New versions add fields, which are empty in the code that older ones can read.
    fields = {name: item for name, item in ast.iter_fields(value) if item not in (None, [])}
    spelled = [f"{name}={_spell(fields[name])}" for name in sorted(fields.keys() - _IGNORED_FIELDS)]
    return f"{type(value).__name__}({','.join(spelled)})"


def essence(tree: ast.Module) -> str:
    """The code without its layout, comments, docstrings and the text of its messages. It edits `tree`."""
    return _spell(_Silencer(_Messages(tree)).visit(tree))
