"""Results, as Markdown and as a chart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from statistics import median

Row = list[str]


def figure(value: float) -> str:
    """Three significant digits."""
    places = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


def spread(values: list[float], unit: str = "") -> str:
    """The median, and half the range as a share of it."""
    middle = median(values)
    return f"{figure(middle)}{unit} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def markdown(columns: Row, rows: Iterable[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


@dataclass
class Bars:
    title: str
    # Leveret's rate as a multiple of each rival's.
    ratios: dict[str, float]


def chart(groups: list[Bars]) -> str:
    """An SVG of the ratios, on a logarithmic axis. A bar that points left is a loss."""
    colours = dict(zip(groups[0].ratios, ["#d9822b", "#3a7ca5"], strict=False))
    left, width, top, thickness = 360, 390, 40, 14
    step = thickness * len(colours) + 10
    bottom = top + step * len(groups)
    powers = [0, 0.1, *(math.log10(it) for group in groups for it in group.ratios.values())]
    lowest, highest = math.floor(min(powers)), math.ceil(max(powers))

    def x(ratio: float) -> int:
        return left + round(width * (math.log10(ratio) - lowest) / (highest - lowest))

    def text(at: int, y: int, words: str, anchor: str, colour: str = "#000") -> str:
        place = f'x="{at}" y="{y}" text-anchor="{anchor}"'
        return f'<text {place} fill="{colour}">{escape(words)}</text>'

    parts = [text(left - 8, 22, "Leveret's rate, as a multiple of", "end")]
    for nth, (name, colour) in enumerate(colours.items()):
        parts.append(text(left + 90 * nth, 22, f"■ {name}", "start", colour))
    for tick in (10**power for power in range(lowest, highest + 1)):
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x(tick), bottom + 16, f"{tick:,}", "middle"))
    for y, group in zip(range(top, bottom, step), groups, strict=True):
        parts.append(text(left - 8, y + step // 2 + 4, group.title, "end"))
        for nth, (name, ratio) in enumerate(group.ratios.items()):
            middle = y + 12 + thickness * nth
            stroke = f'stroke="{colours[name]}" stroke-width="{thickness - 2}"'
            parts.append(f'<path d="M{x(1)} {middle}H{x(ratio)}" {stroke}/>')
            parts.append(text(x(max(ratio, 1)) + 6, middle + 4, figure(ratio), "start"))
    size = f'width="{left + width + 50}" height="{bottom + 28}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
