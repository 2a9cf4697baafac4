"""Which edits of a source file count."""

import ast
import hashlib
import textwrap
from pathlib import Path

import pytest

from pipeline.digests.code import file_digests
from pipeline.digests.syntax import essence
from pipeline.plan import SCORING_CODE, TRIAL_CODE

ROOT = Path(__file__).parents[3]


def of(body):
    return essence(ast.parse("def f(x):\n" + textwrap.indent(body, "    ")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("raise ValueError('bad')", "raise ValueError('bad!')"),
        ("raise ValueError('bad')", "raise ValueError(f'{x.name!r} has {len(x) - 1:,} ' 'items')"),
        ("raise E('a %s' % x) from None", "raise E('b {}'.format(x) + '!') from None"),
        ("raise E(f'a: {\", \".join(x)}')", "raise E(f'b: {\"; \".join(x)}.')"),
        ("raise E(f'a {x.sum()}')", "raise E(f'b {x.sum():.2f}')"),
        ("message = 'a'\nraise E(message)", "message = f'b {x}'\nraise E(message)"),
        ("raise E(message='a')", "raise E(message='b')"),
        ("assert x", "assert x, f'{x} is false'"),
        ("return x", "print('x is', x, file=sys.stderr, flush=True)\nreturn x"),
        ("if x:\n    pass", "if x:\n    logging.getLogger(__name__).info('x is %s', x)"),
        ("self._log.warning('a', x.item())", "self._log.error('b', x.item())"),
        ("warnings.warn('a')", "warnings.warn('b', UserWarning, stacklevel=2)"),
        ("'''A docstring.'''\nreturn (x +\n 1)  # a comment", "return x + 1"),
        ("return u'a'", 'return "a"'),
    ],
)
def test_messages_and_layout_do_not_count(before, after):
    assert of(before) == of(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("raise ValueError('a')", "raise KeyError('a')"),
        ("raise Stop(1)", "raise Stop(2)"),
        ("raise Stop(x)", "raise Stop(y)"),
        ("assert x > 0, 'a'", "assert x > 1, 'a'"),
        ("print('a')", "print(f'a {torch.rand(1)}')"),
        ("print(train('fast'))", "print(train('slow'))"),
        ("print(x)", "print(y := x)"),
        ("print(x)", "print(*x)"),
        ("print('a')", "print(' '.join(x))"),
        ("print(f'{g() if x else 0}')", "print(f'{g() if y else 0}')"),
        ("print('a', file=x)", "print('b', file=x)"),
        ("print = x\nprint('a')", "print = x\nprint('b')"),
        ("log.write('a')", "log.write('b')"),
        ("trainer.log('a', x)", "trainer.log('b', x)"),
        ("torch.log(x, out=y)", "torch.log(y, out=y)"),
        ("mode = 'a'\nprint(mode)\nreturn mode", "mode = 'b'\nprint(mode)\nreturn mode"),
        ("mode = 'a'\nraise E(g(mode))", "mode = 'b'\nraise E(g(mode))"),
        ("global mode\nmode = 'a'\nprint(mode)", "global mode\nmode = 'b'\nprint(mode)"),
        ("mode = 'a'\nreturn locals()", "mode = 'b'\nreturn locals()"),
        (
            "try:\n    raise E('a')\nexcept E as e:\n    return e.args",
            "try:\n    raise E('b')\nexcept E as e:\n    return e.args",
        ),
        ("return f'{x:.2f}'", "return f'{x:.3f}'"),
        ("return f'{x}a'", "return f'a{x}'"),
        ("return 1", "return 1.0"),
        ("return 0", "return False"),
        ("return ''", "return None"),
        ("return x[1:]", "return x[:1]"),
        ("if x:\n    g()\nh()", "if x:\n    g()\n    h()"),
    ],
)
def test_whatever_can_alter_a_result_counts(before, after):
    assert of(before) != of(after)


def test_no_error_message_of_the_project_is_in_a_key():
    methods = [f"halrp.methods.{path.stem}" for path in (ROOT / "halrp/methods").glob("[a-z]*.py")]
    edits = 0
    for name in file_digests(TRIAL_CODE, SCORING_CODE, *methods):
        source = (ROOT / name).read_bytes()
        tree = ast.parse(source)
        for node in ast.walk(tree):
            match node:
                case ast.Raise(ast.Call(args=[ast.Constant(str()) | ast.JoinedStr() as text, *_])):
                    node.exc.args[0] = ast.BinOp(text, ast.Add(), ast.Constant("!"))
                    edits += 1
        assert essence(tree) == essence(ast.parse(source)), name
    assert edits > 20


SAMPLE = r"""
class A(B, metaclass=M):
    async def f(self, a, /, b: int = 1, *c, d, e=None, **g) -> "A":
        with x as (y, z), w:
            return {**a, 1: f"{b!r:>{d}.{e}f}{{" "c" f"{a=}é{b:}", 2: "\U0001fae8", 3: b"\0"}

match lambda *a: [i async for i in a[1:2, ...] if not i]:
    case [1, *rest] | {"a": None} if 1e100 < -2j:
        del rest
"""


def test_the_spelling_is_that_of_every_version_of_python():
    """Python 3.11 to 3.14 give this digest. If it changes, so does every trial's key."""
    assert hashlib.sha256(essence(ast.parse(SAMPLE)).encode()).hexdigest()[:16] == "dadf58a0b2f827db"
