"""`backpass devices`."""

import argparse

from backpass.base.disk_cache import forget
from backpass.base.errors import DeviceError
from backpass.checks import selftest
from backpass.cli.printing import print_table, tell
from backpass.runtime.devices import INSTALL_ADVICE, NUMPY, Device, find_device, gpu_advice, opencl_devices
from backpass.runtime.opencl.drivers import install


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--install", action="store_true", help="first download PoCL, an OpenCL driver for the CPU")
    parser.add_argument("--require-opencl", action="store_true", help="exit with 1 if no OpenCL device works")
    parser.add_argument(
        "--test",
        nargs="?",
        const="opencl",
        metavar="DEVICE",
        help="check a device against NumPy, and print a report (default: the best OpenCL device)",
    )


def run(args: argparse.Namespace) -> int:
    forget("trials")  # this command is how a user asks whether a driver still works
    if args.install and install.is_installed():
        tell(f"PoCL is already in {install.driver_folder()}; delete that folder to remove it or to install afresh")
    elif args.install:
        tell(f"installing PoCL from conda-forge (a download of about 180 MB) in {install.driver_folder()}")
        install.install_driver()
    if args.test:
        return _test(find_device(args.test))
    chosen = find_device("auto")
    faults = {device: opencl.fault for device, opencl in opencl_devices().items()} | {NUMPY: None}
    print_table(
        [
            (device.label, f"fails: {fault}" if fault else "works, chosen by auto" if device == chosen else "works")
            for device, fault in faults.items()
        ]
    )
    tell(*gpu_advice())
    if chosen.opencl is not None:
        return 0
    advice = f"not even with the PoCL in {install.driver_folder()}" if install.is_installed() else INSTALL_ADVICE
    tell(f"no OpenCL device works; {advice}")
    return 1 if args.require_opencl or args.install else 0


def _test(device: Device) -> int:
    if device.opencl is None:
        raise DeviceError("--test compares an OpenCL device with NumPy; name one that `backpass devices` lists")
    print_table(list(selftest.facts(device).items()))
    tell(*gpu_advice())
    print()
    failures, width = 0, max(len(check.name) for check in selftest.CHECKS)
    for check in selftest.CHECKS:
        # Named before it runs, so that a report shows where a driver crashed or hung.
        print(check.name.ljust(width), end="  ", flush=True)
        outcome = selftest.run_check(check, device)
        print("ok    " if outcome.passed else "FAILED", outcome.detail, flush=True)
        failures += not outcome.passed
    total = len(selftest.CHECKS)
    print(f"\n{failures} of {total} checks failed" if failures else f"\nall {total} checks passed")
    return 1 if failures else 0
