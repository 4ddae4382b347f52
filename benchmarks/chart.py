"""The picture of the workloads' ratios."""

from matplotlib.figure import Figure


def draw(results, path):
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    ratios = [r.ratio for r in results.values()]
    spreads = [(r.ratio - min(r.ratios), max(r.ratios) - r.ratio) for r in results.values()]
    errors = list(zip(*spreads, strict=True))
    bars = axes.barh(list(results), ratios, xerr=errors, color="#3b6ea5", ecolor="#222222")
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=4)
    axes.axvline(1, color="#b5443c")
    axes.invert_yaxis()
    axes.set_xlim(0, max(1.1, max(max(r.ratios) for r in results.values()) + 0.12))
    axes.set_xlabel("Kusari's time over PyTorch's (red line); lower is better")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
