"""Draws a report as SVG: a pair of bars for each row, each row on its own scale."""

from html import escape

from crushstore.bench.small_files import Report

WIDTH, LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT = 860, 290, 400, 15
COLOURS = ("#1565c0", "#e69500")


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(width, 1):.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>'


def draw(report: Report, title: str) -> str:
    bold, colours = 'font-weight="bold"', dict(zip(report.versions, COLOURS, strict=False))
    shapes, y = [_text(20, 28, title, f'{bold} font-size="16"')], 40
    for name, version in report.versions.items():
        shapes += [_bar(20, y, BAR_HEIGHT, colours[name]), _text(42, y + 12, f"{name}: {version}")]
        y += 20
    for heading, rows in ("Speed: longer is better", report.speed), ("The monitor and the NameNode", report.design):
        if rows:
            shapes.append(_text(20, y + 24, heading, bold))
            y += 36
        for row in rows:
            shapes.append(_text(20, y + 20, ", ".join(filter(None, [row.name, row.unit]))))
            if row.ratio:
                shapes.append(_text(WIDTH - 20, y + 20, f"{row.ratio:.1f}x", f'{bold} text-anchor="end"'))
            for name, value in row.medians.items():
                width = BAR_WIDTH * value / (max(row.medians.values()) or 1)
                shapes.append(_bar(LABEL_WIDTH, y, width, colours[name]))
                shapes.append(_text(LABEL_WIDTH + width + 6, y + 12, figure(value)))
                y += BAR_HEIGHT + 1
            y += 10
    size = f'width="{WIDTH}" height="{y + 10}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
