"""The `backpass` command: choosing a subcommand, and turning errors into messages and exit statuses."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from backpass.base.errors import CompileError, Error
from backpass.cli.options import UsageError, recover_model
from backpass.runtime.ranks.launch import launched_ranks
from backpass.runtime.streaming import libraries

# Each is a module of this package with `configure(parser)` and `run(args) -> int`.
COMMANDS = {
    "new": "copy an example with its data, or write a first model for a table",
    "check": "check a model, and list its inputs, outputs and parameters",
    "explain": "show a model's backward pass, as text, LaTeX or a web page",
    "compile": "write a model as a Python module, for NumPy or OpenCL",
    "train": "train a model, and save it",
    "sweep": "train a grid of constants and seeds, and keep the best model",
    "eval": "report a model's loss and metrics on some data",
    "predict": "write a model's outputs for some data",
    "sample": "draw new examples from a generative model",
    "export": "write a trained model as one NumPy file, as ONNX, or as weights for PyTorch",
    "gradcheck": "compare a model's gradients with finite differences",
    "profile": "time each kernel of a model's training step",
    "tune": "time other kernels for a model on this device, and remember the fastest",
    "devices": "list the devices, or install an OpenCL driver",
}

# These share their work among the ranks of an MPI launch.
SHARED = ("train", "sweep")

# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED, BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # names and labels may be in any script
    quiet = ExitStack()  # lasts until any error has been reported
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv), quiet)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python's last flush complains
        return BROKEN_PIPE
    except KeyboardInterrupt:
        print("backpass: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (Error, OSError, MemoryError) as error:
        print(_message(error), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        if not libraries.ran_short(error):
            raise
        print(_message(MemoryError(f"{error}; raise the limit of `ulimit -d` or `-v`")), file=sys.stderr)
        return 1
    finally:
        quiet.close()


def _run(argv: list[str], quiet: ExitStack) -> int:
    is_launched, is_shared = launched_ranks() > 1, any(name in SHARED for name in argv[:1])
    if is_launched and is_shared:
        from backpass.runtime.ranks.cores import keep_to_own_cores

        keep_to_own_cores()
    parser = argparse.ArgumentParser(prog="backpass", description="A compiler for neural networks.", allow_abbrev=False)
    shown = ""
    if argv[:1] == ["--version"]:  # reading the metadata is slow
        from importlib.metadata import version

        shown = f"backpass {version('backpass')}"
    parser.add_argument("--version", action="version", version=shown)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:  # importing only this command keeps start-up quick
            libraries.NUMPY.make_room()
            command = import_module(f"{__name__}.{name}")
            command.configure(subparser)
            subparser.set_defaults(run=command.run, parser=subparser)
    try:
        args = parser.parse_args(argv or ["--help"])
        recover_model(args)
    except SystemExit as stop:  # --help, or a mistake in usage
        return int(stop.code or 0)
    if is_launched:
        from backpass.cli.ranks import run_on_ranks

        return run_on_ranks(args, argv, is_shared, quiet)
    return int(args.run(args))


def _message(error: BaseException) -> str:
    match error:
        case CompileError():
            return str(error)
        case OSError(filename=filename, strerror=reason) if filename is not None:
            return f"backpass: error: {filename}: {reason}"
        case MemoryError():
            return f"backpass: error: out of memory. {error}".rstrip()
        case _:
            return f"backpass: error: {error}"
