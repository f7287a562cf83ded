#!/usr/bin/env python3
"""Times each workload in dreamc and in its peers, checks every result, and prints the ratios.

The exit status is 1 if any result is wrong, a peer's too. A missed bar only shows in the table.
"""
import argparse
import dataclasses
import functools
import itertools
import json
import os
import pathlib
import platform
import re
import subprocess
import sys
import tempfile

# Dozens of processes work side by side here, so none should start a thread for each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import cpu
from harness import table
from harness.fitter import measure_fitter
from harness.gaussians import measure_gaussians
from harness.measure import Run
from harness.model import BENCHES, Case, Framework, Program, Spirv
from harness.onnx_models import measure_models
from harness.overhead import build_bare_wgpu, measure_overhead
from harness.package import measure_package
from harness.sweep import measure_sweep, show_sweep
from harness.vulkan import Shelf
from workloads import WORKLOADS, networks

NAMES = [*WORKLOADS, "networks", "fitter", "gaussians", "overhead", "python", "onnx", *cpu.SUITES]
PEERS = ["slang", "glsl", "torch", "torch.compile", "jax", "cupy", "built"]
# Each process of the sweep holds the device, and some of its memory.
MOST_AT_ONCE = 16


def arguments() -> argparse.Namespace:
    def absolute(path: str) -> pathlib.Path:
        return pathlib.Path(path).resolve()

    target = BENCHES.parent / "target"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(NAMES)}; or cpu, for those from loops on (all)")
    parser.add_argument("--dreamc", type=absolute, default=target / "release" / "dreamc", help="the binary to measure")
    parser.add_argument("--device", action="append", help="may be repeated (vulkan and cuda)")
    parser.add_argument("--without", action="append", default=[], choices=[*PEERS, *NAMES, "cpu"], metavar="NAME",
                        help=f"leaves out a workload, or one of {', '.join(PEERS)}; may be repeated")
    parser.add_argument("--small", action="store_true", help="sizes for a software driver")
    parser.add_argument("--built", action="store_true", help="times every shader as `dreamc build` writes it too, not only those with a bar")
    parser.add_argument("--serial", action="store_true", help="one program at a time, for a device with little memory")
    parser.add_argument("--ms", type=int, default=200, help="how long to time each thing (200)")
    parser.add_argument("--patience", type=float, default=300, metavar="SECONDS", help="how long to wait for compilers (300)")
    parser.add_argument("--peers", type=absolute, default=target / "peers", help="where built peers are kept")
    parser.add_argument("--build-only", action="store_true", help="fills --peers, to be copied to another machine")
    parser.add_argument("--keep", type=absolute, metavar="FOLDER", help="keeps the programs, data and results there")
    parser.add_argument("--json", type=absolute, metavar="FILE", help="writes the devices' measurements there too")
    sweep = parser.add_argument_group("the sweep of networks", "Each of these narrows it, and may be repeated.")
    sweep.add_argument("--job", action="append", choices=networks.JOBS)
    sweep.add_argument("--activation", action="append", choices=networks.ACTIVATIONS)
    sweep.add_argument("--width", action="append", type=int, help=f"any width ({', '.join(map(str, networks.WIDTHS))})")
    args = parser.parse_intermixed_args()
    for names in (args.workloads, args.without):
        names[:] = [name for word in names for name in (cpu.SUITES if word == "cpu" else [word])]
    if unknown := set(args.workloads) - set(NAMES):
        parser.error(f"no workload is named {', '.join(unknown)}")
    if any(width < 1 for width in args.width or []):
        parser.error("a width must be at least 1")
    if not args.build_only and not args.dreamc.is_file():
        parser.error(f"there is no {args.dreamc}: run `cargo build --release`, or pass --dreamc")
    args.workloads = [name for name in NAMES if name in (args.workloads or NAMES) and name not in args.without]
    return args


def kind(peer: Spirv | Framework) -> set[str]:
    if isinstance(peer, Spirv):
        return {"slang" if peer.source.endswith(".slang") else "glsl"}
    return {peer.library, "torch.compile"} if peer.compiled else {peer.library}


def present_devices(args: argparse.Namespace) -> list[str]:
    """A device that was asked for must open. A default one that does not is left out."""
    present = []
    for device in args.device or ["vulkan", "cuda"]:
        command = [args.dreamc, "run", "--device", device, BENCHES / "runtime" / "open.dream"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            present.append(device)
        elif args.device:
            sys.exit(result.stderr.strip())
        else:
            print(f"Left out: {device}. {result.stderr.strip()}\n")
    return present


def is_wanted(args: argparse.Namespace, peer: Spirv | Framework) -> bool:
    return kind(peer).isdisjoint(args.without)


def is_built(args: argparse.Namespace, case: Case) -> bool:
    return "built" not in args.without and bool(case.threads) and (args.built or case.built_limit is not None)


def build_peers(args: argparse.Namespace, cases: list[Case]) -> Shelf:
    shelf = Shelf(args.peers)
    if any(is_built(args, case) for case in cases):
        shelf.build_timer()
    for peer in (peer for case in cases for peer in case.peers):
        if isinstance(peer, Spirv) and is_wanted(args, peer):
            shelf.build_timer()
            shelf.build(peer)
    return shelf


def swept_networks(args: argparse.Namespace) -> list[Program]:
    """Neighbours take about as long to compile, so a round wastes little time on its slowest."""
    widths = args.width or (networks.SMALL_WIDTHS if args.small else networks.WIDTHS)
    points = dict.fromkeys(itertools.product(args.job or networks.JOBS, widths, args.activation or networks.ACTIVATIONS))
    return [networks.program(job, activation, width, args.small) for job, width, activation in points]


def measure_devices(args: argparse.Namespace, programs: list[Program], cases: list[Case]) -> bool:
    """Whether every result was right."""
    shelf, devices = build_peers(args, cases), present_devices(args)
    swept = swept_networks(args) if "networks" in args.workloads else []
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or pathlib.Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        run = Run(args.dreamc, devices, shelf, functools.partial(is_wanted, args), folder, args.ms, args.patience, functools.partial(is_built, args))
        for batch in [[program] for program in programs] if args.serial or not programs else [programs]:
            run.measure(batch)
        if swept:
            measure_sweep(run, swept, at_once=1 if args.serial else min(os.cpu_count() or 1, MOST_AT_ONCE))
        table.show_kernels(cases, run.measurements)
        show_sweep(swept, run.measurements)
        if "python" in args.workloads and "torch" not in args.without:
            measure_package(run, args.small)
    if "fitter" in args.workloads:
        run.measurements += measure_fitter(args.dreamc, devices, with_peer="torch" not in args.without)
    if "gaussians" in args.workloads:
        run.measurements += measure_gaussians(args.dreamc, devices, args.small)
    if "onnx" in args.workloads:
        run.measurements += measure_models(args.dreamc, devices, args.small)
    if "overhead" in args.workloads:
        run.measurements += measure_overhead(args.dreamc, devices, args.peers)
    print(*sorted(run.about), *shelf.versions(), sep="\n")
    table.show_notes(run.measurements)
    print(flush=True)
    if args.json:
        args.json.write_text(json.dumps([dataclasses.asdict(it) for it in run.measurements], indent=1))
    return not any(it.failure for it in run.measurements)


def processor() -> str:
    described = pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", described.read_text()) if described.exists() else None
    return named[1] if named else platform.machine()


def main() -> int:
    args = arguments()
    programs = [it for name in args.workloads if name in WORKLOADS for it in WORKLOADS[name](args.small)]
    cases = [case for program in programs for case in program.cases]
    if args.build_only:
        missing = build_peers(args, cases).missing
        if "overhead" in args.workloads and not (bare := build_bare_wgpu(args.peers)).exists():
            missing[bare] = "cargo is not installed"
        for path, reason in missing.items():
            print(f"{path.name}: {reason}")
        return int(bool(missing))

    version = subprocess.check_output([args.dreamc, "--version"], text=True).strip()
    print(f"{version} on {platform.system()}, {os.cpu_count()} cores of {processor()}\n", flush=True)
    right = measure_devices(args, programs, cases) if set(args.workloads) - set(cpu.SUITES) else True
    if suites := [name for name in args.workloads if name in cpu.SUITES]:
        # A child's peak memory starts from its parent's, so these get a small parent.
        right &= subprocess.call([sys.executable, "-m", "harness.on_cpu", args.dreamc, *suites], cwd=BENCHES) == 0
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
