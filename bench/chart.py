"""The README's chart: a bar for each group's mean, and a dot for each of its cases."""

from __future__ import annotations

import math
import statistics
from html import escape

from peers import headline_ratios

_WIDTH, _TOP, _ROW = 760, 66, 22
_LEFT, _RIGHT = 316, 24  # Of the bars.
_INK, _FAINT, _GRID, _BAR = "#1f2328", "#59636e", "#d1d9e0", "#2f81f7"
_TIMES = "\N{MULTIPLICATION SIGN}"


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw_chart(groups: dict[str, list[float]], cpu: str, peer_version: str) -> str:
    ratios = [ratio for found in groups.values() for ratio in found]
    # In doublings, so that a loss is as long as the same gain.
    lowest, highest = (
        min(math.log2(min(ratios)), 0) - 0.1,
        max(math.ceil(math.log2(max(ratios))), 1),
    )
    bottom = _TOP + _ROW * len(groups)

    def place(ratio: float) -> float:
        return _LEFT + (math.log2(ratio) - lowest) / (highest - lowest) * (_WIDTH - _LEFT - _RIGHT)

    title = f"Speed over PyTorch {peer_version.partition('+')[0]}"
    if cases := headline_ratios(groups):
        title += f": {statistics.geometric_mean(cases):.2f}{_TIMES} in convolution and attention"
    shapes = [
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        _text(16, 26, title, f'fill="{_INK}" font-size="16" font-weight="bold"'),
        _text(
            16,
            46,
            f"fp32, one thread of {cpu}. Bars are geometric means, and dots are cases.",
            f'fill="{_FAINT}" font-size="12"',
        ),
    ]
    for tick in (2**power for power in range(highest + 1)):
        colour = _INK if tick == 1 else _GRID
        shapes += [
            f'<path d="M{place(tick):.1f} {_TOP - 4}V{bottom}" stroke="{colour}"/>',
            _text(
                place(tick), bottom + 16, f"{tick}{_TIMES}", f'fill="{_FAINT}" text-anchor="middle"'
            ),
        ]
    means = {name: statistics.geometric_mean(found) for name, found in groups.items()}
    for index, name in enumerate(sorted(means, key=lambda name: -means[name])):
        y, ends = _TOP + _ROW * index + _ROW // 2, sorted([place(1), place(means[name])])
        style = f'fill="{_INK}" text-anchor="end"'
        shapes += [
            _text(_LEFT - 58, y + 4, name.replace("3x", f"3{_TIMES}"), style),
            _text(_LEFT - 10, y + 4, f"{means[name]:.2f}{_TIMES}", f'{style} font-weight="bold"'),
            f'<path d="M{ends[0]:.1f} {y}H{ends[1]:.1f}" stroke="{_BAR}" stroke-width="14"/>',
            *(
                f'<circle cx="{place(r):.1f}" cy="{y}" r="2.5" fill="{_INK}"/>'
                for r in groups[name]
            ),
        ]
    size = f'width="{_WIDTH}" height="{bottom + 28}" viewBox="0 0 {_WIDTH} {bottom + 28}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
    lines = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"
    return "\n".join(lines)
