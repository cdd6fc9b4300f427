"""Draws the drains as an SVG: a row of panels for each feed, a bar for each contender."""

from collections.abc import Iterator

from .results import Run, number
from .trials import BROKER_FEEDS, CONTENDERS

PANELS = {
    "rate": ("Units a second", "more is better"),
    "cpu_us": ("CPU per unit, µs", "less is better"),
    "memory_mb": ("Peak memory, MB", "less is better"),
}
LABELS = {"bare": "bare client", "faststream": "FastStream"}

MARGIN, NAMES, PANEL, BAR, ROW = 20, 120, 240, 170, 22
WIDTH = 2 * MARGIN + NAMES + len(PANELS) * PANEL

# The chart has its own ground, since a page's theme may differ from the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.ground { fill: #fff } .rule { stroke: #d1d9e0 } .spread { stroke: #1f2328 }
.peer { fill: #c8d1da } .bare { fill: #818b98 } .feedmill { fill: #218bff }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .ground { fill: #0d1117 } .rule { stroke: #3d444d } .spread { stroke: #f0f6fc }
  .peer { fill: #3d444d } .bare { fill: #6e7681 } .feedmill { fill: #388bfd }
}
"""


def svg(run: Run) -> str:
    shapes = []
    for column, (title, note) in enumerate(PANELS.values()):
        shapes += [_text(_left(column), 30, title, "title")]
        shapes += [_text(_left(column), 47, note, "note")]
    top = 58
    for feed in BROKER_FEEDS:
        if names := [name for name in CONTENDERS if run.values(feed, name, "rate")]:
            shapes += _feed(run, feed, names, top)
            top += ROW * len(names) + 40
    note = "256-byte units. A bar is the median, and its line spans all rounds. Each panel has its own scale."
    shapes.append(_text(MARGIN, top + 10, note, "note"))
    size = f'width="{WIDTH}" height="{top + 26}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {top + 26}" role="img">',
            "<title>Rate, CPU per unit and peak memory of feedmill, a bare client and peers</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="ground" {size} rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _feed(run: Run, feed: str, names: list[str], top: int) -> Iterator[str]:
    yield f'<path class="rule" d="M{MARGIN} {top}H{WIDTH - MARGIN}"/>'
    yield _text(MARGIN, top + 20, feed, "title")
    for row, name in enumerate(names):
        middle = top + 38 + row * ROW
        yield _text(MARGIN + 10, middle + 4, LABELS.get(name, name))
        style = name if name in ("bare", "feedmill") else "peer"
        for column, figure in enumerate(PANELS):
            scale = BAR / max(max(run.values(feed, each, figure)) for each in names)
            values, median = (
                run.values(feed, name, figure),
                run.median(feed, name, figure),
            )
            left = _left(column)
            low, high = left + min(values) * scale, left + max(values) * scale
            yield f'<rect class="{style}" x="{left}" y="{middle - 8}" width="{median * scale:.1f}" height="16" rx="2"/>'
            yield f'<path class="spread" d="M{low:.1f} {middle}H{high:.1f}"/>'
            weight = "title" if name == "feedmill" else ""
            yield _text(high + 6, middle + 4, number(median), weight)


def _left(column: int) -> int:
    return MARGIN + NAMES + column * PANEL


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{words}</text>'
