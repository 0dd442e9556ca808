"""The entry point. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from mfcn_jax import __version__
from mfcn_jax.cli import bench, compare, data, demo, drlbp, evaluate, locate, train
from mfcn_jax.cli.command import Command
from mfcn_jax.cli.process import Terminated, quiet_libraries, signals_as_exceptions
from mfcn_jax.errors import InputError
from mfcn_jax.terminal import notice, outliving_terminal

app = typer.Typer(
    help="Find spliced regions in photos.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    locate.locate,
    train.train,
    evaluate.evaluate,
    compare.compare,
    bench.bench,
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(drlbp.app, name="drlbp")
for group in app, data.app, drlbp.app:
    for registered in group.registered_commands:
        registered.cls = Command


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mfcn-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    quiet_libraries()


def main() -> None:
    # Importing and tracing make many lasting objects, which the collector would keep visiting.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Nor need it visit them at exit.
    with outliving_terminal():
        try:
            with signals_as_exceptions():
                app(prog_name="mfcn")
        except SystemExit as ending:
            if ending.code == 128 + signal.SIGINT:
                notice("mfcn: interrupted")
            raise
        except Terminated as ending:
            notice(f"mfcn: {ending}")
            sys.exit(ending.exit_status)
        except InputError as error:
            notice(f"mfcn: {error}")
            sys.exit(2)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            notice(f"mfcn: {cause}")
            sys.exit(2)
