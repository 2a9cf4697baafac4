"""Link the user's methods and model to where dvc.yaml looks for them."""

from pathlib import Path

from halrp.registry import is_own, module_of
from pipeline import stage_files
from pipeline.config.schema import Config
from pipeline.config.setups import model_name, user_modules
from pipeline.digests.code import user_files


def _model_files(name: str) -> dict[Path, Path]:
    if is_own(name):
        return user_files(module_of("models", name))
    folder = Path(name.removeprefix("hf:")).expanduser()
    if name.startswith("hf:") and folder.is_dir():
        return {Path(path.name): path for path in folder.iterdir() if path.is_file()}
    return {}


def link_user_files(config: Config) -> None:
    stage_files.link(stage_files.CODE, user_files(*user_modules(config)))
    stage_files.link(stage_files.MODEL, _model_files(model_name(config)))
