"""python -m harness.on_cpu DREAMC SUITE...: a table for each of the suites in ../cpu."""
import sys

import cpu

from .markdown import show, verdict

dreamc, *suites = sys.argv[1:]
status = 0
for suite in suites:
    body = []
    try:
        for row in cpu.SUITES[suite](dreamc):
            cells = verdict(row.ms, row.peer_ms, row.peer, row.bar) if row.peer_ms else ["", ""]
            body.append([row.name, f"{row.ms:.2f}", *cells, row.note])
    except cpu.WrongResult as wrong:
        print(f"FAILED: {suite}: {wrong}")
        status = 1
    show([suite, "ms", "Ratio", "Bar", "Note"], body)
sys.exit(status)
