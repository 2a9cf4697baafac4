"""`params.yaml`: its keys, their defaults and their checks."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from halrp.errors import InputError, choose, suggestion
from halrp.recipes import RECIPE_FIELDS, recipe_names
from halrp.registry import is_built_in
from pipeline.config.catalogue import BENCHMARKS, CUSTOM, DEMO

_CUSTOM_KEYS = ("path", "classes_per_task", "groups", "bit_depth", "label_column", "task_folders")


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
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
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
    valid = list(valid)
    spelled: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).strip().lower()
        if name not in valid:
            raise InputError(f"{key}: no such setting (given {value!r}). {suggestion(key, valid)}")
        if name in spelled:
            raise InputError(f"{name}: given twice.")
        spelled[name] = value
    return spelled


class Data(Section):
    path: Text | None = None
    benchmark: str = Field(default="", validate_default=True)
    root: Text = "data/raw"
    tasks: Annotated[Whole, Field(ge=1)] | None = None
    classes_per_task: Annotated[Whole, Field(ge=2)] | None = None
    groups: list[list[Text]] | None = None
    class_seed: Seed | None = None
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    normalize: bool = True
    bit_depth: Annotated[Whole, Field(ge=1, le=16)] | None = None
    label_column: Text | None = None
    task_folders: bool | None = None

    @field_validator("benchmark")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        if not name:
            return DEMO if info.data.get("path", "") is None else CUSTOM
        return choose("benchmark", name, BENCHMARKS)

    @model_validator(mode="after")
    def _custom_keys(self) -> Data:
        for key in _CUSTOM_KEYS:
            value = getattr(self, key)
            if value is not None and self.benchmark != CUSTOM:
                remedy = "Leave data.benchmark out." if self.path else "Set data.path."
                raise InputError(f"{key}: {value!r:.80} applies only to your own data, not {self.benchmark}. {remedy}")
        if self.benchmark == CUSTOM and not self.path:
            raise InputError("path: benchmark custom needs it: a folder of images, a zip, CSV, Parquet or .npz file.")
        if self.classes_per_task and self.groups:
            raise InputError("groups: set either this or classes_per_task, not both.")
        return self

    @model_validator(mode="after")
    def _can_deal(self) -> Data:
        if self.class_seed is None:
            return self
        if not BENCHMARKS[self.benchmark].dealt:
            raise InputError(f"class_seed: the tasks of {self.benchmark} are not cut from one list of classes.")
        if self.benchmark == CUSTOM and not self.classes_per_task:
            raise InputError("class_seed: it deals the classes into tasks of data.classes_per_task. Set that too.")
        return self


class Sweep(Section):
    """A benchmark may have other defaults: see the catalogue."""

    methods: Annotated[list[Text], *Several] = ["halrp", "stl"]
    orders: Any = ["A", "B", "C"]  # checked by `pipeline.config.orders`
    seeds: Annotated[list[Seed], *Several] = [0, 1]
    fractions: Annotated[list[Annotated[float, BeforeValidator(_fraction)]], *Several] = [0.25, 1.0]
    seeding: Literal["task", "position"] = "task"
    scenario: Literal["task", "class"] = "task"


class Run(Section):
    """How and where, never what: only by settling `precision: auto` does it reach a key. None stands for `auto`."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    store: Text = ".store"
    keep_models: Literal["all", "first", "none"] = "all"
    tracking_uri: Text | None = None
    cpus_per_trial: Annotated[Annotated[float, Field(gt=0)] | None, Auto] = None
    gpus_per_trial: Annotated[Annotated[float, Field(ge=0)] | None, Auto, AfterValidator(_whole_if_above_one)] = None
    max_concurrent: Annotated[Annotated[Whole, Field(ge=1)] | None, Auto] = None

    @model_validator(mode="after")
    def _consistent(self) -> Run:
        if self.gpus_per_trial is not None and self.device == ("cpu" if self.gpus_per_trial else "cuda"):
            raise InputError(f"gpus_per_trial: {self.gpus_per_trial:g} contradicts device: {self.device}.")
        return self


def _benchmark(info: ValidationInfo) -> str:
    """Where `data` is wrong, and so absent, its own error is reported."""
    return info.data["data"].benchmark if "data" in info.data else DEMO


class Config(Section):
    """What is left out follows the benchmark, so `data` comes first."""

    data: Data = Data()
    name: str = Field(default="", max_length=250, validate_default=True)
    model: Text | None = None
    pretrained: bool = False
    sweep: Sweep = Field(default=Sweep(), validate_default=True)
    train: dict[str, Any] = Field(default={}, validate_default=True)
    methods: dict[Text, dict[str, Any] | None] = {}
    run: Run = Run()

    @field_validator("name")
    @classmethod
    def _name(cls, name: str, info: ValidationInfo) -> str:
        benchmark = _benchmark(info)
        return normalize("NFC", name) or ("demo" if benchmark == DEMO else benchmark)

    @field_validator("sweep")
    @classmethod
    def _grid(cls, sweep: Sweep, info: ValidationInfo) -> Sweep:
        defaults = BENCHMARKS[_benchmark(info)].sweep
        return sweep.model_copy(update={key: defaults[key] for key in defaults.keys() - sweep.model_fields_set})

    @field_validator("train")
    @classmethod
    def _recipe(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        spelled = spell_keys(values, ("recipe", *RECIPE_FIELDS))
        given = {key: value for key, value in spelled.items() if value is not None}
        recipe = given.get("recipe", BENCHMARKS[_benchmark(info)].recipe)
        return given | {"recipe": choose("recipe", recipe, recipe_names())}

    @model_validator(mode="after")
    def _has_distinct_classes(self) -> Config:
        if self.sweep.scenario == "class" and BENCHMARKS[self.data.benchmark].permuted:
            raise InputError(
                f"sweep.scenario: class does not suit {self.data.benchmark}. Its tasks are the same images, "
                "and differ only by a transform, which cannot be chosen without knowing the task."
            )
        return self

    @model_validator(mode="after")
    def _can_change_pixels(self) -> Config:
        """A built-in network takes a published benchmark's images as they are."""
        data = self.data
        if data.benchmark == CUSTOM or (self.model and not is_built_in(self.model)):
            return self
        if data.image_size or not data.normalize:
            setting = f"image_size: {data.image_size}" if data.image_size else "normalize: false"
            raise InputError(
                f"data.{setting} applies only to your own data or model, or to a checkpoint, "
                f"and not to a built-in network on {data.benchmark}."
            )
        return self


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
