"""What the names of folders, files, arrays and columns say."""

import re
import unicodedata
from functools import lru_cache

TRAIN, VAL, TEST = "train", "val", "test"
UNLABELLED = "unlabelled"

_SPLIT_WORDS = {
    TRAIN: "train training trainval trn",
    VAL: "val valid validate validation validating dev",
    TEST: "test tests testing tst eval evaluation holdout heldout",
    UNLABELLED: "pred predict prediction predictions unlabeled unlabelled unsupervised",
}
_SPLITS = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}
# Words that stand beside a split's name, or for a folder of their own, without naming a task or a class.
_FILLER_WORDS = (
    "set sets split data dataset datasets image images img imgs photo photos pics pictures files folder dir samples "
    "examples seg final public private single for the of"
)
_FILLERS = frozenset(_FILLER_WORDS.split())
_JOINED = re.compile(f"({'|'.join(_SPLITS)})({'|'.join(_FILLERS)})")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\d_A-Za-z]+")


def as_text(name: str) -> str:
    """One spelling on every system, as macOS stores accents apart from letters, and always valid Unicode."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def decoded(content: bytes, encodings: list[str]) -> str | None:
    """In the first of `encodings` that fits. UTF-16 fits only with its byte order mark."""
    from charset_normalizer import from_bytes  # folders of images do without it

    # Shown more than one byte, it goes by what looks likely, and mistakes short UTF-8 texts for cp1252.
    match = from_bytes(content, steps=1, chunk_size=1, threshold=10, cp_isolation=encodings).best()
    return None if match is None else str(match)


def folded(name: str) -> str:
    """Equal for names that differ only in letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_]+|(?<=\w)-", "", name.casefold())


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def words_of(name: str) -> list[str]:
    """In lower case. `TrainSet`, `train_set` and `trainset` have the same two."""
    words: list[str] = []
    name = re.sub("(?i)(hold|held)[-_ ]out", r"\1out", unicodedata.normalize("NFKC", name))
    for word in _WORD.findall(name):
        joined = _JOINED.fullmatch(word.lower())
        words += joined.groups() if joined else [word.lower()]
    return words


@lru_cache(maxsize=4096)
def split_and_subject(name: str) -> tuple[str | None, str]:
    """The split that a word of `name` stands for, the last such word counting, and what else the name says.

    `seg_train` and `test2017` give a split and "", `pets_test` a split and "pets", and `pets` None and "pets".
    """
    words = words_of(name)
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    others = [word for word in words if word not in _SPLITS and word not in _FILLERS]
    subject = "" if all(word.isdigit() for word in others) else "_".join(others)
    return splits[-1] if splits else None, subject


def plain_split(name: str) -> str | None:
    """The split that `name` stands for, if it says nothing else."""
    split, subject = split_and_subject(name)
    return None if subject else split


def is_filler(name: str) -> bool:
    """Whether it is a name like `images`, which says nothing of what the folder holds."""
    words = words_of(name)
    return bool(words) and _FILLERS.issuperset(words)
