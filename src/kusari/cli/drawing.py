"""Draws a graph's outline as DOT, or as SVG without Graphviz. Names stay plain text."""

from __future__ import annotations

import html
import unicodedata
from typing import NamedTuple

from kusari.cli.contents import Outline
from kusari.cli.reading import printable
from kusari.computational_graph import _plain_text, _quoted

_FILLS = {"input": "#dcefdc", "layer": "#dfe8f6", "output": "#fbe9cf"}
_LETTER, _HEIGHT, _ROW, _GAP = 7.3, 40, 72, 20


class Box(NamedTuple):
    kind: str
    lines: tuple[str, str]


def shape_text(outline: Outline, name: str) -> str:
    tensor = outline.tensors.get(name)
    return f"({', '.join(map(str, tensor.shape))})" if tensor else ""


def _diagram(outline: Outline) -> tuple[list[Box], list[tuple[int, int]]]:
    """Return the boxes and the arrows between their positions. Weights are left out."""
    boxes: list[Box] = []
    sources: dict[str, int] = {}
    arrows: dict[tuple[int, int], None] = {}

    def add(kind: str, title: str, detail: str, reads: list[str], gives: list[str]) -> None:
        arrows.update({(sources[name], len(boxes)): None for name in reads if name in sources})
        sources.update(dict.fromkeys(gives, len(boxes)))
        boxes.append(Box(kind, (printable(title), printable(detail))))

    for name in outline.inputs:
        add("input", name, shape_text(outline, name), [], [name])
    for name, kind, inputs, outputs in outline.layers:
        detail = " ".join([kind, *(shape_text(outline, y) for y in outputs[:1])]).strip()
        add("layer", name, detail, list(inputs), list(outputs))
    for name in outline.outputs:
        add("output", name, shape_text(outline, name), [name], [])
    return boxes, list(arrows)


def as_dot(outline: Outline) -> str:
    boxes, arrows = _diagram(outline)
    lines = ["digraph {", '  node [shape=box, style="rounded,filled", fontname="monospace"];']
    for i, box in enumerate(boxes):
        label = _quoted(_plain_text("\n".join(box.lines), "box"))
        lines.append(f'  n{i} [label={label}, fillcolor="{_FILLS[box.kind]}"];')
    lines += [f"  n{tail} -> n{head};" for tail, head in arrows]
    return "\n".join([*lines, "}\n"])


def _width(box: Box) -> float:
    cells = (sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in box.lines)
    return max(cells) * _LETTER + 20


def _rows(count: int, arrows: list[tuple[int, int]]) -> list[int]:
    """Put each box below all that it reads, and a source just above its first reader."""
    rows = [0] * count
    for tail, head in arrows:  # they are in the order of their heads
        rows[head] = max(rows[head], rows[tail] + 1)
    readers, lowest = {head for _, head in arrows}, dict[int, int]()
    for tail, head in arrows:
        if tail not in readers:
            lowest[tail] = min(lowest.get(tail, count), rows[head] - 1)
    return [lowest.get(i, row) for i, row in enumerate(rows)]


def as_svg(outline: Outline) -> str:
    boxes, arrows = _diagram(outline)
    rows, widths = _rows(len(boxes), arrows), list(map(_width, boxes))
    filled = [0.0] * (max(rows, default=0) + 1)
    starts = []
    for row, width in zip(rows, widths, strict=True):
        starts.append(filled[row])
        filled[row] += width + _GAP
    middle, right = max(filled) / 2 + _GAP, max(filled) + _GAP
    xs = [middle - filled[r] / 2 + x + w / 2 for r, x, w in zip(rows, starts, widths, strict=True)]
    ys = [_GAP + row * _ROW for row in rows]
    parts = []
    for tail, head in arrows:
        top, bottom, skipped = ys[tail] + _HEIGHT, ys[head], rows[head] - rows[tail] - 1
        route = "L"
        if skipped:  # it passes to the right of the rows between
            lane = (
                middle + max(filled[rows[tail] + 1 : rows[head]][:200]) / 2 + min(skipped, 12) * 4
            )
            route = f"L{lane:.0f},{top + 26} V{bottom - 26} L"
            right = max(right, lane + _GAP)
        parts.append(f'<path d="M{xs[tail]:.0f},{top} {route}{xs[head]:.0f},{bottom}"/>')
    parts = ['<g fill="none" stroke="#555" marker-end="url(#tip)">', *parts, "</g>"]
    for box, x, y, width in zip(boxes, xs, ys, widths, strict=True):
        place = f'x="{x - width / 2:.0f}" y="{y}" width="{width:.0f}" height="{_HEIGHT}"'
        parts.append(f'<rect {place} rx="6" fill="{_FILLS[box.kind]}" stroke="#555"/>')
        for down, line in zip((16, 32), box.lines, strict=True):
            parts.append(f'<text x="{x:.0f}" y="{y + down}">{html.escape(line)}</text>')
    height = len(filled) * _ROW + 8
    head_lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right:.0f}" height="{height}"'
        ' font-family="monospace" font-size="12" text-anchor="middle" xml:space="preserve">',
        '<marker id="tip" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
        '<path d="M0,0 L8,4 L0,8 z" fill="#555"/></marker>',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head_lines, *parts, "</svg>\n"])
