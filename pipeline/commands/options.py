"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.errors import reported

if TYPE_CHECKING:
    from pipeline.config.schema import Config
    from pipeline.store.trials import Store

Command = Callable[..., None]

params_argument = click.argument("params", required=False, type=click.Path(path_type=Path))
set_option = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
store_option = click.option("--store", metavar="DIR|URI", help="The trial store.  [default: run.store in params.yaml]")


def reporting(command: Command) -> Command:
    """Show the errors that a user can mend as a message, not as a traceback."""

    @wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        with reported():
            command(*args, **kwargs)

    return wrapper


def announced_config(params: Path | None, assignments: tuple[str, ...]) -> "Config":
    from pipeline.config.loading import find_file, load_config

    path = find_file(params)
    click.echo(f"Settings: {path or 'the defaults, since there is no params.yaml here'}")
    return load_config(path, assignments)


def local_config() -> "Config":
    from pipeline.config.loading import find_file, load_config

    return load_config(find_file(None))


def chosen_store(location: str | None) -> "Store":
    from pipeline.store.trials import Store
    from pipeline.workspace import output

    return Store(output(location or local_config().run.store))
