"""Every cast between two floating dtypes, against a copy of the larger of its two files."""

from bench import report
from bench.contenders import convert, copy
from bench.harness import Contest, Workspace, measure

DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e4m3b11fnuz",
]
MOST_COPIES = 3


def times_a_copy(workspace: Workspace, rounds: int, source: str, target: str) -> str:
    if source == target:
        return ""
    wider = min(source, target, key=DTYPES.index)
    model = workspace.workload("floats", source) / "model"
    ours = convert(model, workspace.output / "model", "--cast", target)
    floor = copy(workspace.workload("floats", wider) / "model", workspace, MOST_COPIES)
    cast, copied = measure(Contest(ours, [floor], cache_bytes=3 << 29), workspace, rounds)
    ratio = cast.median / copied.median
    return report.target(f"{ratio:.1f}", ratio <= MOST_COPIES)


def table(workspace: Workspace, rounds: int) -> str:
    titles = [dtype.removeprefix("float8_") for dtype in DTYPES]
    lines = [report.row("From, to", *titles), "|---" * (len(DTYPES) + 1) + "|"]
    for title, source in zip(titles, DTYPES, strict=True):
        ratios = [times_a_copy(workspace, rounds, source, target) for target in DTYPES]
        lines.append(report.row(title, *ratios))
    return "\n".join(lines)
