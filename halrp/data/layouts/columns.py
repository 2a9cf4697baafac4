"""What the columns of a table of labels mean, in a CSV or a Parquet file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from halrp.data.layouts.names import TEST, TRAIN, VAL, as_text, folded, plain_split, split_and_subject, words_of
from halrp.errors import suggestion

Columns = Mapping[str, Sequence[Any]]

_LABEL_NAMES = "label labels finelabel class classes category categories target y species breed diagnosis dx digit"
_LABEL_WORDS = _LABEL_NAMES.split()
_SPLIT_NAMES = ("split", "partition")
_NO_VALUE = ("", "nan", "#n/a", "n/a", "null", "?")
_YES = ("1", "true", "yes")
_NO = ("0", "false", "no")


def cell_text(value: Any) -> str:
    """ "" for no value. A whole number has one spelling, though a spreadsheet or pandas may have added decimals."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = "" if value is None else as_text(str(value)).strip()
    number = re.fullmatch(r"(-?[0-9]+)[.,]0{1,2}", text)
    return number[1] if number else "" if text.lower() in _NO_VALUE else text


def _label_rank(name: str) -> int | None:
    """`label`, `class_name` and `ClassId` are such names."""
    key = re.sub("(name|id|index|idx)$", "", folded(name))
    return _LABEL_WORDS.index(key) if key in _LABEL_WORDS else None


def is_label_name(name: str) -> bool:
    return _label_rank(name) is not None


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(re.fullmatch(r"-?[0-9.,]*", cell_text(value)) for value in set(values))


def _same_classes(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def named_label_column(columns: Columns, chosen: str | None) -> str | None:
    """The one that the user has `chosen`, else the one whose name says so."""
    if chosen is not None:
        return next((name for name in columns if folded(name) == folded(chosen)), None)
    ranks = {name: rank for name in columns if (rank := _label_rank(name)) is not None}
    names = sorted(ranks, key=lambda name: (ranks[name], len(name)))
    if not names:
        return None
    alike = [name for name in names if _same_classes(columns[name], columns[names[0]])]
    if len(alike) < len(names) and folded(names[0]) not in ("label", "labels", "finelabel"):
        raise ValueError(f"any of {', '.join(names)} may be its labels. Set data.label_column to one of them")
    return next((name for name in alike if not _is_numeric(columns[name])), names[0])


def no_label_column(columns: Columns, chosen: str | None) -> ValueError:
    if chosen is not None:
        return ValueError(f"it has no column {chosen!r} for data.label_column. {suggestion(chosen, columns)}")
    return ValueError(
        f"it has no column called `label`, only {', '.join(columns) or 'that of the images':.300}. "
        "Set data.label_column to the one with the classes"
    )


def one_hot_labels(columns: Columns) -> list[str] | None:
    """The labels, if there is a column of 0 and 1 for each class."""
    if len(columns) < 2 or any({cell_text(value) for value in set(each)} - {"0", "1"} for each in columns.values()):
        return None
    labels = []
    for row in zip(*columns.values(), strict=True):
        marked = [name for name, value in zip(columns, row, strict=True) if cell_text(value) == "1"]
        if len(marked) > 1:
            raise ValueError(f"an image has one class, but a row marks {' and '.join(marked)}")
        labels.append("".join(marked))
    return labels


def _flag_splits(name: str, texts: set[str]) -> dict[str, str] | None:
    """Of a column like `is_valid`."""
    words = words_of(name)
    split = plain_split(" ".join(words[1:])) if words[:1] == ["is"] else None
    if split not in (TRAIN, VAL, TEST) or not all(text.lower() in _YES + _NO for text in texts):
        return None
    otherwise = TEST if split == TRAIN else TRAIN
    return {text: split if text.lower() in _YES else otherwise for text in texts}


def split_column(columns: Columns) -> tuple[str, list[str]] | None:
    """The name of the column that gives each row's split, and those splits."""
    for name, values in columns.items():
        texts = {value: cell_text(value) for value in set(values)}
        distinct = set(texts.values())
        is_named = folded(name) in _SPLIT_NAMES
        if is_label_name(name) or (len(distinct) > 20 and not is_named):
            continue
        said = {text: split_and_subject(text)[0] for text in distinct}
        plain = {plain_split(text) for text in distinct} - {None}
        splits = _flag_splits(name, distinct) or (said if is_named or len(plain) > 1 or all(said.values()) else {})
        if unknown := sorted(text for text, split in splits.items() if not split):
            raise ValueError(f"its column {name!r} must say train, val or test for each image, not {unknown[0]!r}")
        if splits and (is_named or plain & {TRAIN, TEST} or said != splits):
            return name, [str(splits[texts[value]]) for value in values]
    return None


def task_column(columns: Columns) -> str | None:
    return next((name for name in columns if folded(name) in ("task", "taskid", "taskname")), None)
