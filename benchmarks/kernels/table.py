"""Markdown tables, printed a row at a time."""


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    seconds = float(f"{seconds:.{3 if seconds < 0.9995 else 4}g}")  # first, since rounding may add a digit
    return f"{seconds * 1e6:g} µs" if seconds < 1e-4 else f"{seconds * 1e3:g} ms"
