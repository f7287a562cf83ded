"""`scale` of ../runtime/call.dream."""
import triton
import triton.language as tl


@triton.jit
def scale(xs, ys, by, count):  # type: ignore[no-untyped-def]  # Triton gives annotations a meaning of its own.
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(ys + at, by * tl.load(xs + at, mask=at < count), mask=at < count)
