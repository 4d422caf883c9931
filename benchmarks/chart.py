"""make bench | tee figures; python -m benchmarks.chart < figures > docs/speed.svg"""

import math
import re
import sys

WIDTH, LABELS, ROW = 760, 290, 20
TITLES = ("1 step", "20 steps", "200 steps", "1 step in a checkout of 100,000 files")

shapes, y = [], 10
for block in sys.stdin.read().split("\n\n"):
    if (title := block.strip().partition("\n")[0]) not in TITLES:
        continue
    shapes.append(f'<text x="10" y="{(y := y + ROW + 8)}" font-weight="bold">{title}</text>')
    for name, figure in re.findall(r"(?m)^  (.*?) +([\d.]+) ms", block):
        length = (math.log10(float(figure)) - 2) / 3 * (WIDTH - LABELS - 70)  # 100 ms to 100 s
        colour = "#1f8a70" if name.startswith("cloche") else "#9aa5b1"
        shapes.append(f'<text x="20" y="{(y := y + ROW)}">{name}</text>')
        shapes.append(f'<rect x="{LABELS}" y="{y - 12}" width="{length:.0f}" height="15" fill="{colour}"/>')
        shapes.append(f'<text x="{LABELS + length + 6:.0f}" y="{y}">{float(figure) / 1000:.2f} s</text>')
shapes.append(f'<text x="{LABELS}" y="{y + ROW + 6}" fill="#555">Logarithmic, from 0.1 s. Shorter is faster.</text>')
print(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 2 * ROW}" font-family="sans-serif" font-size="13">'
)
print('<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", sep="\n")
