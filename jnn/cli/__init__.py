"""The `jnn` command. Each command imports JAX only when it runs, so that `--help` is quick."""

import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

import jnn
from jnn.cli.bench import bench
from jnn.cli.capacity import capacity
from jnn.cli.demo import demo
from jnn.cli.gradcheck import gradcheck
from jnn.cli.maxcut import maxcut
from jnn.cli.predict import predict
from jnn.cli.recall import recall
from jnn.cli.terminal import plain
from jnn.cli.train import train
from jnn.core.folders import cache_folder

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo, recall, capacity, maxcut, gradcheck, train, predict, bench):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Neural networks from McCulloch-Pitts to attention, in JAX."""
    if version or context.invoked_subcommand is None:
        print(f"jnn {jnn.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    """Runs a command. An expected failure is one line on stderr."""
    try:
        with warnings.catch_warnings():
            # A label in a script that the font lacks is drawn as boxes, and printed in full.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            # A damaged entry in the cache only costs a compilation.
            warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
            return app(arguments, prog_name="jnn", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), status=2)
    except (
        ValueError,
        TypeError,
        OSError,
        ArithmeticError,
        MemoryError,
        NotImplementedError,
    ) as error:
        return _fail(str(error) or type(error).__name__, status=1)
    except RuntimeError as error:
        if "out of memory" not in str(error).lower():  # XLA's, if no estimate caught it first
            raise
        return _fail(str(error), status=1)


def run() -> int:
    """The installed command: `main`, with a persistent cache of compiled code."""
    with contextlib.suppress(OSError):  # without a cache it is only slower
        (folder := cache_folder() / "compiled").mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**28))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # On some Intel CPUs, XLA logs a false error for each cached program (jax issue 38445).
    # Libraries also log downloads and font caches. Real failures still raise exceptions.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":  # JAX in a parent process sets it to 1
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    logging.disable(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000)  # importing and tracing make many objects, and hardly any garbage
    atexit.register(gc.freeze)
    if (status := main()) == 128 + signal.SIGINT:
        # A normal exit would wait for the compiled call under way, which may be a long epoch.
        sys.stdout.flush()
        os._exit(status)
    return status


def _fail(message: str, status: int) -> int:
    print("jnn:", plain(" ".join(message.splitlines())), file=sys.stderr)
    return status
