"""`params.yaml`: its keys, their defaults and their checks."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from halrp.errors import InputError, choose, suggestion
from halrp.recipes import RECIPE_FIELDS, recipe_names
from pipeline.config.catalogue import BENCHMARKS


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"lists {value!r} twice")
        seen.add(value)
    return values


def _fraction(given: Any) -> float:
    text = str(given).strip()
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = 0.0
    if text.endswith("%") or not 0 < value <= 1:
        hint = f" Did you mean {value / 100:g}?" if 0 < value <= 100 else ""
        raise ValueError(f"must be a number above 0 and at most 1.{hint}")
    return value


def _none_if_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _whole_if_above_one(value: float | None) -> float | None:
    if value is not None and value > 1:
        raise ValueError("must be at most 1: a trial uses one GPU, or a share of one")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


Whole = Annotated[int, BeforeValidator(_not_boolean)]
Several = (BeforeValidator(_as_list), AfterValidator(_distinct), Field(min_length=1))
Auto = BeforeValidator(_none_if_auto)
Text = Annotated[str, Field(min_length=1, max_length=4096)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _spell(cls, values: Any) -> Any:
        """Refuse unknown keys, accept any letter case, and read an empty value as the default."""
        if not isinstance(values, dict):
            return values
        spelled = {}
        for key, value in spell_keys(values, cls.model_fields).items():
            kind = cls.model_fields[key].annotation
            if value is not None:
                spelled[key] = choose(key, value, get_args(kind)) if get_origin(kind) is Literal else value
        return spelled


def spell_keys(values: Mapping[Any, Any], valid: Iterable[str]) -> dict[str, Any]:
    valid, spelled = list(valid), dict[str, Any]()
    for key, value in values.items():
        name = str(key).strip().lower()
        if name not in valid:
            raise InputError(f"{key}: no such setting (given {value!r}). {suggestion(key, valid)}")
        if name in spelled:
            raise InputError(f"{name}: given twice.")
        spelled[name] = value
    return spelled


class Data(Section):
    benchmark: Text = "pmnist-5k"
    root: Text = "data/raw"
    tasks: Annotated[Whole, Field(ge=1)] | None = None
    path: Text | None = None
    classes_per_task: Annotated[Whole, Field(ge=2)] | None = None
    groups: list[list[Text]] | None = None
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None

    @field_validator("benchmark")
    @classmethod
    def _known(cls, name: str) -> str:
        return choose("benchmark", name, BENCHMARKS)

    @model_validator(mode="after")
    def _custom_keys(self) -> "Data":
        given = [key for key in ("path", "classes_per_task", "groups", "image_size") if getattr(self, key) is not None]
        if self.benchmark != "custom" and given:
            value = getattr(self, given[0])
            raise InputError(f"{given[0]}: {value!r:.80} applies only to benchmark custom, not {self.benchmark}.")
        if self.benchmark == "custom" and not self.path:
            raise InputError("path: benchmark custom needs it: an image folder, Parquet or .npz.")
        if self.classes_per_task and self.groups:
            raise InputError("groups: set either this or classes_per_task, not both.")
        return self


class Sweep(Section):
    methods: Annotated[list[Text], *Several] = ["halrp", "stl"]
    orders: Any = ["A", "B", "C"]  # checked by `pipeline.data.orders`
    seeds: Annotated[list[Annotated[Whole, Field(ge=0, lt=2**32)]], *Several] = [0, 1]
    fractions: Annotated[list[Annotated[float, BeforeValidator(_fraction)]], *Several] = [0.25, 1.0]
    seeding: Literal["task", "position"] = "task"


class Run(Section):
    """How and where, never what: nothing here is part of a trial's key. None stands for `auto`."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    store: Text = ".store"
    keep_models: Literal["all", "first", "none"] = "all"
    tracking_uri: Text | None = None
    cpus_per_trial: Annotated[Annotated[float, Field(gt=0)] | None, Auto] = None
    gpus_per_trial: Annotated[Annotated[float, Field(ge=0)] | None, Auto, AfterValidator(_whole_if_above_one)] = None
    max_concurrent: Annotated[Annotated[Whole, Field(ge=1)] | None, Auto] = None

    @model_validator(mode="after")
    def _consistent(self) -> "Run":
        if self.gpus_per_trial is not None and self.device == ("cpu" if self.gpus_per_trial else "cuda"):
            raise InputError(f"gpus_per_trial: {self.gpus_per_trial:g} contradicts device: {self.device}.")
        return self


class Config(Section):
    name: Annotated[str, Field(min_length=1, max_length=250), AfterValidator(partial(normalize, "NFC"))] = "demo"
    data: Data = Data()
    model: Text | None = None
    pretrained: bool = False
    sweep: Sweep = Sweep()
    train: dict[str, Any] = {"recipe": "paper"}
    methods: dict[Text, dict[str, Any] | None] = {}
    run: Run = Run()

    @field_validator("train")
    @classmethod
    def _recipe(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {k: v for k, v in spell_keys(values, ("recipe", *RECIPE_FIELDS)).items() if v is not None}
        return given | {"recipe": choose("recipe", given.get("recipe", "paper"), recipe_names())}


def describe(error: ValidationError, *prefix: str) -> InputError:
    """One line per wrong value, naming its key."""
    lines = []
    for item in error.errors():
        key = ".".join([*prefix, *(part for part in item["loc"] if isinstance(part, str))])
        cause = item.get("ctx", {}).get("error")
        if isinstance(cause, InputError):  # it begins with the last part of the key
            section = key.removesuffix(str(cause).partition(":")[0]).rstrip(".")
            lines.append(f"{section}.{cause}".lstrip("."))
        else:
            message = item["msg"].removeprefix("Value error, ").removeprefix("Input ")
            message = "must hold `key: value` lines" if item["type"] in ("model_type", "dict_type") else message
            lines.append(f"{key or 'The file'}: {item['input']!r:.80} {message.rstrip('.')}.".replace("?.", "?"))
    return InputError("\n".join(lines))
