"""A copy of the project that DVC can run without git."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parent.parent


def copy_stages(folder: Path) -> None:
    for name in ("halrp", "pipeline", "stages"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("dvc.yaml", ".dvcignore"):
        shutil.copy(ROOT / name, folder)
    (folder / ".dvc").mkdir()
    (folder / ".dvc/config").write_text((ROOT / ".dvc/config").read_text() + "    no_scm = true\n")
