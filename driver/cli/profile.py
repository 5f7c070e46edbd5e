"""`backpass profile`."""

import argparse

from backpass.building.kept_tunings import with_known_tuning
from backpass.cli import tune
from backpass.cli.printing import print_table, tell
from backpass.runtime.opencl.ceiling import measure_ceiling
from backpass.tuning.profiler import Piece, StageProfile, profile


def configure(parser: argparse.ArgumentParser) -> None:
    tune.configure(parser)


def run(args: argparse.Namespace) -> int:
    request, device, data = tune.read_setup(args)
    assert device.opencl
    tell(f"device: {device.label}")
    if data is None:
        tell("these rows are random, and so have no zeros to skip; give real ones with --data")
    ceiling = measure_ceiling(device.opencl)
    print(f"the device's ceiling: {ceiling / 1e9:,.0f} GFLOP/s of float32 multiply-adds")
    for stage in profile(with_known_tuning(request, device), device.opencl, data):
        _print_stage(stage, ceiling)
    return 0


def _print_stage(timed: StageProfile, ceiling: float) -> None:
    pieces = timed.pieces
    step = Piece("a step", sum(each.seconds for each in pieces), sum(each.operations for each in pieces))
    rows = [("kernel", "microseconds", "of step", "of ceiling", "lines", "work")]
    for piece in [step, *sorted(pieces, key=lambda piece: -piece.seconds)]:
        speed = f"{piece.operations / piece.seconds / ceiling:10.0%}" if piece.operations and piece.seconds else ""
        lines = ",".join(str(span.line) for span in piece.spans)
        share = f"{piece.seconds / step.seconds:7.0%}"
        rows.append((piece.name, f"{piece.seconds * 1e6:12,.2f}", share, speed, lines, piece.work))
    print(f"\nstage '{timed.stage.name}', in batches of {timed.stage.batch}")
    print_table(rows)
    print()
    for line, text in sorted({(span.line, span.line_text.strip()) for piece in pieces for span in piece.spans}):
        print(f"{line:5} | {text}")
