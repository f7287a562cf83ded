"""What all of the tables share."""
from collections.abc import Sequence


def verdict(ms: float, peer_ms: float, peer: str, limit: float | None) -> list[str]:
    """The cells under `Ratio` and `Bar`."""
    ratio = ms / peer_ms
    return [f"{ratio:.{2 if ratio >= 0.1 else 3}f} x {peer}", f"{limit:.3g}: {'met' if ratio <= limit else 'MISSED'}" if limit else ""]


def show(header: Sequence[str], body: Sequence[Sequence[str]]) -> None:
    if not body:
        return
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    for row in (header, ["-" * width for width in widths], *body):
        cells = (cell.rjust(n) if name == "ms" else cell.ljust(n) for cell, n, name in zip(row, widths, header, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
