"""Task orders: the published ones, fixed ones of our own, and the user's."""

import itertools
import math
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

import numpy as np

from halrp.errors import InputError
from pipeline.plan import Order

MAX_ORDERS = 720
PUBLISHED: dict[int, list[Order]] = {
    10: [
        (1, 7, 4, 5, 2, 0, 8, 6, 9, 3),
        (7, 0, 5, 1, 8, 4, 3, 6, 2, 9),
        (5, 8, 2, 9, 0, 4, 3, 7, 6, 1),
        (2, 9, 5, 4, 8, 0, 6, 1, 3, 7),
    ],
    20: [
        (15, 12, 5, 9, 7, 16, 18, 17, 1, 0, 3, 8, 11, 14, 10, 6, 2, 4, 13, 19),
        (17, 1, 19, 18, 12, 7, 6, 0, 11, 15, 10, 5, 13, 3, 9, 16, 4, 14, 2, 8),
        (11, 9, 6, 5, 12, 4, 0, 10, 13, 7, 14, 3, 15, 16, 8, 1, 2, 19, 18, 17),
        (6, 14, 0, 11, 12, 17, 13, 4, 9, 1, 7, 19, 8, 10, 3, 15, 18, 5, 2, 16),
    ],
}
NAMES = [*ascii_uppercase, *map("".join, itertools.product(ascii_uppercase, repeat=2))]


def _named(tasks: int) -> Iterator[Order]:
    """A (the identity), B, C...: all distinct, and with distinct first tasks for as long as there are any."""
    orders = [tuple(range(tasks)), *PUBLISHED.get(tasks, [])]
    yield from list(orders)
    random = np.random.RandomState(tasks)  # its stream is frozen, so a name means the same order in every release
    while len(orders) < math.factorial(tasks):
        order = tuple(random.permutation(tasks).tolist())
        if order not in orders and (len(orders) >= tasks or all(order[0] != known[0] for known in orders)):
            orders.append(order)
            yield order


def _is_id(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def parse_orders(value: Any) -> list[str | Order] | None:
    """`sweep.orders` as names and sequences of task ids; None for `all`."""
    if _is_id(value) and 1 <= value <= len(NAMES):
        return list(NAMES[:value])
    items = value if isinstance(value, list) and not all(map(_is_id, value)) else [value]
    if [str(item).strip().lower() for item in items] == ["all"]:
        return None
    parsed: list[str | Order] = []
    for item in items:
        if isinstance(item, list) and item and all(map(_is_id, item)):
            parsed.append(tuple(item))
        elif isinstance(item, str) and item.strip().upper() in NAMES:
            parsed.append(item.strip().upper())
        else:
            raise InputError(
                f"sweep.orders: {item!r:.80} is not an order. Give names like [A, B, C], "
                f"a count from 1 to {len(NAMES)}, lists of task ids, or all."
            )
    return parsed


def one_per_first_task(tasks: int) -> dict[str, Order]:
    """The identity's rotations, named as among all orders while those are few enough to be trained."""
    identity = tuple(range(tasks))
    rotations = [identity[first:] + identity[:first] for first in identity]
    return {spelled(order) if can_train_all(tasks) else f"from-{order[0]}": order for order in rotations}


def can_train_all(tasks: int) -> bool:
    return math.factorial(tasks) <= MAX_ORDERS


def spelled(order: Order) -> str:
    return "-".join(map(str, order))


def resolve_orders(value: Any, tasks: int) -> dict[str, Order]:
    """Sequences of task ids by name. Names beyond the orders that exist, as C is for two tasks, are left out."""
    items = parse_orders(value)
    if items is None:
        if not can_train_all(tasks):
            raise InputError(f"sweep.orders: all means {tasks}! orders, above the limit of {MAX_ORDERS}. Give a count.")
        items = list(itertools.permutations(range(tasks)))
    needed = max((NAMES.index(item) + 1 for item in items if isinstance(item, str)), default=0)
    named = dict(zip(NAMES[:needed], _named(tasks), strict=False))
    names: dict[Order, str] = {}
    for item in items:
        if isinstance(item, str) and item not in named:
            continue
        name = item if isinstance(item, str) else spelled(item)
        order = named[item] if isinstance(item, str) else item
        if sorted(order) != list(range(tasks)):
            raise InputError(f"sweep.orders: {list(order)} must hold each task id from 0 to {tasks - 1} once.")
        if order in names:
            raise InputError(f"sweep.orders: {names[order]} and {name} are the same order.")
        names[order] = name
    if not names:
        raise InputError(f"sweep.orders: {tasks} tasks have only the orders {', '.join(named)}.")
    return {name: order for order, name in names.items()}
