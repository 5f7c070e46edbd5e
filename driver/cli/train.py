"""`backpass train`."""

import argparse
import os
from collections import Counter
from contextlib import closing, nullcontext

import backpass
from backpass.base.errors import Error, TrainingError
from backpass.cli import options
from backpass.cli.checkpoints import Checkpoints, describe_command, resumed_command
from backpass.cli.models import load_model
from backpass.cli.paths import check_output, fresh_name, is_same_file, load_data
from backpass.cli.printing import print_values, tell
from backpass.cli.progress import ProgressDisplay
from backpass.cli.tracking import Tracking, add_tracking
from backpass.runtime.core.loop import Progress
from backpass.runtime.devices import INSTALL_ADVICE, Device, gpu_advice
from backpass.runtime.ranks.world import world
from backpass.runtime.saved import read_saved


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="the training rows, if the model reads any")
    options.add_data(parser, "--valid", purpose="the validation rows")
    parser.add_argument("--init", metavar="FILE", help="start a new run from the weights in it whose names match")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: a fresh name, after the model's")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument(
        "--resume", action="store_true", help="go on with the run in the output file, if there is one"
    )
    existing.add_argument("--force", action="store_true", help="replace the output file if it exists")
    options.add_duration(parser)
    options.add_batch(parser)
    options.add_seed(parser, "the initial weights, the order of the rows and the draws")
    options.add_dtype(parser)
    options.add_device(parser)
    add_tracking(parser)


def run(args: argparse.Namespace) -> int:
    if args.resume and not args.output:
        raise Error("--resume needs the run's file, as -o FILE")
    output = args.output or fresh_name(args.model)
    if args.resume and is_same_file(output, args.model):
        raise Error(f"to resume {output}, give the model file that it began from, with -o {output} --resume")
    check_output(output, args)
    is_resumed = args.resume and os.path.isfile(output)
    if os.path.isfile(output) and not (args.force or args.resume):
        raise Error(f"{output} exists; go on with --resume, replace it with --force, or choose another name with -o")
    command = describe_command(args)
    if is_resumed:
        command = resumed_command(read_saved(output), args, command)
    tracking = Tracking(args, output, command, is_resumed)
    model = backpass.load(output, args.device, schedule=args.schedule) if is_resumed else load_model(args, args.seed)
    if args.init and not is_resumed:
        model.load_weights(args.init)
    data, valid = load_data(args, model.inputs), load_data(args, model.inputs, "valid")
    name_device(args, model.device)
    checkpoints = Checkpoints(model, output, command, is_taken=args.force or is_resumed)
    is_first = world().rank == 0
    latest: Progress | None = None
    tracked = closing(tracking) if is_first else nullcontext()
    try:
        with closing(ProgressDisplay()) as display, checkpoints.catching_interrupt(), tracked:

            def progress(report: Progress) -> None:
                nonlocal latest
                latest = report
                try:
                    display(report)
                except OSError:  # the terminal or the pipe was closed
                    checkpoints.interrupted = True
                if is_first:
                    tracking(report)  # first, so that a save never has an epoch that the log lacks
                checkpoints.between_steps()

            with options.asking_for_data(args, bool(model.inputs)):
                model.fit(data, valid or None, progress=progress, resume=is_resumed, ranks=True, **command["settings"])
    except TrainingError:
        # With --force, a run that fails before its first save leaves the old file as it was.
        if world().from_first(checkpoints.has_saved or is_resumed or not os.path.isfile(output)):
            checkpoints.save()
            tell(f"the last good weights are in {checkpoints.path}")
        raise
    except KeyboardInterrupt:
        if checkpoints.has_saved:
            tell(f"to go on, run the same command with -o {checkpoints.path} --resume")
        raise
    if not model.learns:
        raise Error(f"{args.model} has nothing to learn; add a block such as `train {{ minimize ... }}`")
    checkpoints.save()
    if is_resumed and not latest:
        tell("nothing was left to train: the run had reached its last epoch, or had stopped early")
    if latest:
        saved = latest.best or latest.entry
        if saved["epoch"] != latest.epoch:
            tell(f"keeping the weights of epoch {saved['epoch']}, which had the lowest valid_loss")
        print_values({name: value for name, value in saved.items() if name not in ("stage", "epoch")})
    print(f"saved {checkpoints.path}")
    return 0


def name_device(args: argparse.Namespace, device: Device) -> None:
    fell_back = args.device == "auto" and device.opencl is None
    label, counts = device.label, Counter(world().gather(device.label))
    if world().size > 1:
        label = "; ".join(f"{name}, for {count} of {world().size} ranks" for name, count in counts.items())
    tell(f"device: {label}" + (f" (no OpenCL device works; {INSTALL_ADVICE})" if fell_back else ""))
    if args.device == "auto" and (device.opencl is None or device.opencl.is_cpu):
        tell(*gpu_advice())
