"""Medians and ratios as Markdown, and the headline as a chart."""

from collections import defaultdict
from statistics import median

COLOURS = {"etl-craft": "#1a9e6b", "dbt": "#8a94a6", "SQLMesh": "#8a94a6", "by hand": "#c3cad6"}


def medians(samples):
    """Group (warehouse, case, measure, contender, value) samples."""
    grouped = defaultdict(lambda: defaultdict(list))
    for *row, contender, value in samples:
        grouped[tuple(row)][contender].append(value)
    return {row: {name: median(values) for name, values in found.items()} for row, found in grouped.items()}


def ratios(found):
    """Say how many times as fast the operators are, or else how the first contender compares with the second."""
    peers = [found[name] for name in ("dbt", "SQLMesh") if name in found]
    if "base" in found:
        return {"ratio": found["ten times"] / found["base"]}
    against = {"faster peer": min(peers)} if peers else {}
    against |= {name: found[name] for name in ("by hand", "staged", "SQLExecuteQueryOperator") if name in found}
    return {
        f"speed vs {name}": seconds / found["etl-craft"] for name, seconds in against.items() if "etl-craft" in found
    }


def table(samples):
    rows = []
    for (warehouse, case, measure), found in medians(samples).items():
        cells = {"warehouse": warehouse, "case": case if measure == "work" else f"{case}, {measure}"}
        cells |= {name: f"{value:.3f}" if value < 0.2 else f"{value:.2f}" for name, value in found.items()}
        rows.append(cells | {name: f"{ratio:.2f}x" for name, ratio in ratios(found).items()})
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [header, ["---"] * len(header), *([row.get(name, "") for name in header] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(samples):
    panels = {
        f"{case.split(',')[0]} on {warehouse}": found
        for (warehouse, case, measure), found in medians(samples).items()
        if case.endswith("1% changed") and measure == "work" and warehouse in ("postgres", "duckdb")
    }
    shapes = []
    for place, (title, found) in enumerate(panels.items()):
        left, top = 16 + place % 2 * 380, 52 + place // 2 * 130
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for line, (name, seconds) in enumerate(found.items()):
            y, width = top + 10 + line * 24, 230 * seconds / max(found.values())
            shapes += [
                f'<text x="{left}" y="{y + 14}">{name}</text>',
                f'<rect x="{left + 70}" y="{y}" width="{width:.0f}" height="18" fill="{COLOURS[name]}"/>',
                f'<text x="{left + 76 + width:.0f}" y="{y + 14}">{seconds:.1f} s</text>',
            ]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 304" font-family="sans-serif" font-size="13">\n'
        '<rect width="770" height="304" fill="#fff"/>\n'
        '<text x="16" y="24">Merging a full snapshot with 1% changed and 1% new rows. Shorter is faster.</text>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
