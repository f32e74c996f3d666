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
class Bar:
    title: str
    ratio: float
    target: float


def chart(bars: list[Bar]) -> str:
    """An SVG of ratios to RabbitMQ on a logarithmic axis, each with a mark at its target."""
    left, width, step, top = 360, 390, 26, 40
    bottom = top + step * len(bars)
    decades = math.ceil(math.log10(max(2, *(max(bar.ratio, bar.target) for bar in bars))))

    def x(ratio: float) -> int:
        return left + round(width * math.log10(max(ratio, 1)) / decades)

    def text(at: int, y: int, words: str, anchor: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(left, 22, "Times RabbitMQ's rate. The black mark is the target.", "start")]
    for tick in (10**power for power in range(decades + 1)):
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x(tick), bottom + 16, f"{tick:,}", "middle"))
    for y, bar in zip(range(top, bottom, step), bars, strict=True):
        colour = "#3a7ca5" if bar.ratio >= bar.target else "#d9822b"
        parts += [
            text(left - 8, y + 17, bar.title, "end"),
            f'<path d="M{left} {y + 13}H{x(bar.ratio)}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{x(bar.target)} {y + 2}v22" stroke="#000" stroke-width="2"/>',
            text(x(max(bar.ratio, bar.target)) + 6, y + 17, figure(bar.ratio), "start"),
        ]
    size = f'width="{left + width + 50}" height="{bottom + 28}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
