"""Numbers and users' names as text that no format takes for markup."""

import re

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
}


def printable(text: str) -> str:
    """On one line, without control characters, which XML and TeX refuse."""
    return "".join(character if character.isprintable() else " " for character in text)


def shortened(text: str, length: int = 28) -> str:
    """A variant gives up its settings' names first, since their values tell it apart. Any text is then cut mid-way."""
    text = printable(text)
    for kept in (r"\1\2=", r"\1"):  # an initial, then nothing
        if len(text) > length:
            text = re.sub(r"([\[,])(\w)\w*=", kept, text)
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-length // 2 :]}"


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!:@#])", r"\\\1", printable(text))


def spreadsheet(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def file_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:100].strip("-")


def number(value: float, digits: int = 2) -> str:
    return f"{value:z,.{digits}f}".replace("-", "−")


def bound(value: float) -> str:
    """An end of an interval, with the digits that it takes to tell it from 0."""
    digits = 2
    while digits < 8 and value != 0 and round(value, digits) == 0:
        digits += 1
    return number(value, digits)


def p_value(value: float, threshold: float) -> str:
    """With the digits that it takes to tell it from `threshold`."""
    digits = 2
    while digits < 8 and value < threshold <= float(f"{value:.{digits}g}"):
        digits += 1
    return f"{value:.{digits}g}"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
