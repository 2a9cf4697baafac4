"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from pipeline.errors import reported

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
params_argument = click.argument("params", required=False, type=PATH)
set_option = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
store_option = click.option("--store", metavar="DIR|URI", help="The trial store.  [default: run.store in params.yaml]")
tracking_option = click.option("--tracking-uri", metavar="URI", help="MLflow's address.  [default: as for a run]")
force_option = click.option("--force", is_flag=True, help="Replace files that are in the way, even your own.")


def reporting(command: Command) -> Command:
    """Show the errors that a user can mend as a message, not as a traceback."""

    @wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        with reported():
            command(*args, **kwargs)

    return wrapper
