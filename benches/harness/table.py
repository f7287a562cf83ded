"""Prints times, ratios, bars and shares of the ceilings."""
from collections.abc import Iterable, Sequence

from .markdown import show, verdict
from .model import Bar, Case, Measurement

# Each kind of work, and the case whose best time gives the device's rate of it.
CEILINGS = {"bytes": "copy", "flops": "multiply-adds", "sines": "sines", "tensor flops": "gemm"}


def fastest(measurements: Iterable[Measurement]) -> tuple[float, str] | None:
    return min(((it.ms, it.label) for it in measurements if it.ms and not it.failure), default=None)


def rates(cases: Sequence[Case], measurements: Sequence[Measurement]) -> dict[str, float]:
    """Work in a millisecond."""
    found = {}
    for kind, name in CEILINGS.items():
        if best := fastest(it for it in measurements if it.case == name):
            found[kind] = next(case.work[kind] for case in cases if case.name == name) / best[0]
    return found


def share(case: Case, ms: float, rate: dict[str, float]) -> str:
    """Empty unless each ceiling that could bind was measured."""
    if not case.work or not case.work.keys() <= rate.keys():
        return ""
    floor, kind = max((amount / rate[kind], kind) for kind, amount in case.work.items())
    return f"{floor / ms:.0%} {kind}"


def against(bar: Bar, ours: Measurement, measurements: Sequence[Measurement]) -> list[str]:
    if bar.case:
        best = fastest(it for it in measurements if it.case == bar.case and it.device == ours.device)
    else:
        best = fastest(it for it in measurements if it.case == ours.case and it.label.startswith(bar.peer))
    if not best or not ours.ms:
        return ["", ""]
    return verdict(ours.ms, best[0], (bar.peer or "the primal") if bar.case else best[1], bar.limit)


def rows(cases: Sequence[Case], measurements: Sequence[Measurement]) -> list[list[str]]:
    rate = rates(cases, measurements)
    result = []
    for case in cases:
        own = [it for it in measurements if it.case == case.name and not it.left_out]
        for number, it in enumerate(own):
            bars = [bar for bar in case.bars if it.device and bar.device in ("", it.device)]
            cells = against(bars[0], it, measurements) if bars else ["", ""]
            if it.built_for and it.ms and (run := fastest(other for other in own if other.device == it.built_for)):
                cells = verdict(it.ms, *run, case.built_limit)
            if it.failure:
                cells[1] = "FAILED"
            error = "" if it.error is None else f"{it.error:.0e}"
            time, ceiling = (f"{it.ms:.4f}", share(case, it.ms, rate)) if it.ms else ("", "")
            result.append(["" if number else case.name, it.label, time, *cells, ceiling, error])
            # A bar for one device replaces the others. Those for every device all count.
            further = [against(bar, it, measurements) for bar in bars[1:] if not bars[0].device and not it.failure]
            result += [["", "", "", *more, "", ""] for more in further if more[0]]
    return result


def show_kernels(cases: Sequence[Case], measurements: Sequence[Measurement]) -> None:
    show(["Workload", "By", "ms", "Ratio", "Bar", "Of the ceiling", "Error"], rows(cases, measurements))
    if rate := rates(cases, measurements):
        print("Ceilings, a second:", ", ".join(f"{value * 1e3:.3g} {kind}" for kind, value in rate.items()), end="\n\n")


def show_notes(measurements: Sequence[Measurement]) -> None:
    absent: dict[str, list[str]] = {}
    for it in measurements:
        if it.left_out:
            absent.setdefault(it.left_out, []).append(f"{it.case} ({it.label})")
    for reason, names in absent.items():
        print(f"Left out, since {reason}: {', '.join(names)}")
    for it in measurements:
        if it.failure:
            print(f"FAILED: {it.case} ({it.label}): {it.failure}")
