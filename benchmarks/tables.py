"""Markdown tables, printed row by row."""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def milliseconds(seconds):
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f}"
