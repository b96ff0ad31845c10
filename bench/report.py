"""The results as Markdown tables and as a chart."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from bench.harness import Result

Results = Mapping[str, Sequence[Result]]

HEADER = "| Job | Median | Range | Peak RSS | Against (target) |\n|---|---|---|---|---|"
LARGER = "-x10"
MOST_GROWTH = 12


def row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def target(aim: str, met: bool) -> str:
    return aim if met else f"{aim}, **missed**"


def verdict(result: Result, ours: Result) -> str:
    ratio = result.median / ours.median
    if result.speedup is not None:
        aim = target(f"{result.speedup:g}", ratio >= result.speedup)
        return f"{ratio:,.1f}x as fast as {result.name} ({aim})"
    within = result.within or math.inf
    aim = f" ({target(f'{within:g}', 1 / ratio <= within)})" if math.isfinite(within) else ""
    return f"{1 / ratio:.2f} of {result.name}{aim}"


def row_of(job: str, results: Sequence[Result]) -> str:
    ours, *others = results
    return row(
        job,
        f"{ours.median:.3g} s",
        f"{min(ours.seconds):.3g}-{max(ours.seconds):.3g}" * (len(ours.seconds) > 1),
        f"{ours.peak_mib:,.0f} MiB",
        "; ".join(verdict(other, ours) for other in others),
    )


def growth_table(results: Results) -> str:
    """Of the jobs that ran at both sizes. Where there is a floor, its own growth counts as 10."""
    lines = ["| Job | Time | Against the floor | Target | Peak RSS |\n|---|---|---|---|---|"]
    for job, small in results.items():
        if (large := results.get(job + LARGER)) is None:
            continue
        growth = large[0].median / small[0].median
        times = f"{small[0].median:.3g} to {large[0].median:.3g} s, {growth:.1f}x"
        against_floor = ""
        if len(large) > 1:
            growth *= 10 * small[-1].median / large[-1].median
            against_floor = f"{growth:.1f}x, against {large[-1].name}"
        aim = target(f"{MOST_GROWTH}x", growth <= MOST_GROWTH)
        memory = f"{small[0].peak_mib:,.0f} to {large[0].peak_mib:,.0f} MiB"
        lines.append(row(job, times, against_floor, aim, memory))
    return "\n".join(lines) if len(lines) > 1 else ""


def chart(results: Results) -> str:
    """An SVG of how many times as fast as each peer we are, on a logarithmic scale."""
    bars = [
        (f"{job}: {peer.name}", peer.median / ours.median, peer.speedup)
        for job, (ours, *others) in results.items()
        for peer in others
        if peer.speedup is not None
    ]
    left, decade, top, pitch = 370, 125, 54, 19
    bottom = top + pitch * len(bars)

    def x_of(ratio: float) -> float:
        return round(left + decade * math.log10(max(ratio, 0.7)), 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            430, 20, "Times as fast as the peer. A tick is the target; orange misses it.", "middle"
        ),
    ]
    for line in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x_of(line)} {top - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x_of(line), top - 12, f"{line:,}x", "middle"))
    for index, (label, ratio, aim) in enumerate(bars):
        y = top + pitch * index + 8
        color = "#2f6fb0" if ratio >= aim else "#e08a1e"
        parts += [
            text(left - 24, y + 4, label, "end"),
            f'<path d="M{left} {y}H{x_of(ratio)}" stroke="{color}" stroke-width="13"/>',
            f'<path d="M{x_of(aim)} {y - 8}v16" stroke="black" stroke-width="2"/>',
            text(x_of(max(ratio, aim)) + 6, y + 4, f"{ratio:,.1f}x"),
        ]
    return "\n".join([*parts, "</svg>\n"])
