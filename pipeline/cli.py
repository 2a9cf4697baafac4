"""The `halrp` command."""

import atexit
import gc

import click

from pipeline.commands import models, results, sweeps


@click.group(
    commands=[
        sweeps.run,
        sweeps.tune,
        sweeps.status,
        sweeps.sync,
        sweeps.fetch,
        results.report,
        results.compare,
        results.ui,
        results.store,
        models.predict,
        models.export,
        models.save,
        models.learn,
        models.forget,
        models.predictions,
    ]
)
@click.version_option(package_name="halrp")
def main() -> None:
    """Order-robust continual learning: run, compare and use HALRP and its rivals."""


def program() -> None:
    """`main` in a process of its own. Collections during imports and at the exit took a third of a short command."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    program()
