"""Metrics and confusion matrices as tables, for the terminal, a pull request and the report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from harnessopt.core.escapes import printable
from harnessopt.core.metrics import BY_LABEL, Confusion, WithMetrics, shown
from harnessopt.core.text import one_line
from harnessopt.views.wording import count, line

MOST_ROWS = 20
_WIDEST_MATRIX = 8  # labels; with more, the commonest confusions are listed
_WIDEST_CELL = 44


@dataclass(frozen=True)
class Table:
    title: str
    heads: list[str]
    rows: list[list[str]]  # the first cell names the row
    more: int = 0  # rows left out


def _table(title: str, heads: list[str], rows: list[list[str]], most: int) -> Table:
    return Table(title, heads, rows[:most], max(len(rows) - most, 0))


def of_one(metrics: Mapping[str, float], confusion: Confusion) -> Iterator[Table]:
    """One harness's tables. The lowest rows come first."""
    cells = {name: [shown(name, value)] for name, value in metrics.items()}
    yield from _tables(cells, metrics, ["Value"], MOST_ROWS)
    yield from _matrix("Confusion", confusion, MOST_ROWS)


def of_two(result: WithMetrics, most: int = MOST_ROWS) -> Iterator[Table]:
    """The tables of a comparison. The rows that fell furthest come first."""
    changes = result.metrics or {}
    cells = {
        name: [shown(name, one.before), shown(name, one.after)] for name, one in changes.items()
    }
    gains = {name: one.after - one.before for name, one in changes.items()}
    yield from _tables(cells, gains, ["Before", "After"], most)
    limits = [
        [
            name,
            one.limit.worded(name),
            *cells[name],
            "no" if one.limit.missed_by(one.after) else "yes",
        ]
        for name, one in changes.items()
        if one.limit
    ]
    if limits:
        yield Table("Limits", ["Required", "Limit", "Before", "After", "Met"], limits)
    if matrices := result.confusion:
        yield from _matrix("Confusion before", matrices.before, most)
        yield from _matrix("Confusion after", matrices.after, most)


def _tables(
    cells: Mapping[str, list[str]], order: Mapping[str, float], heads: list[str], most: int
) -> Iterator[Table]:
    def of_kind(kind: str) -> list[str]:
        names = sorted((one for one in cells if one.startswith(f"{kind}.")), key=order.__getitem__)
        return [name.partition(".")[2] for name in names]

    if whole := [[name, *own] for name, own in cells.items() if "." not in name]:
        yield Table("Metrics", ["Metric", *heads], whole)
    labels = [
        [label, *(" -> ".join(cells.get(f"{kind}.{label}", "-")) for kind in BY_LABEL)]
        for label in of_kind("f1")
    ]
    if labels:
        yield _table("By label", ["Label", "Precision", "Recall", "F1"], labels, most)
    for kind in ("field", "slice"):
        if rows := [[name, *cells[f"{kind}.{name}"]] for name in of_kind(kind)]:
            yield _table(f"By {kind}", [kind.capitalize(), *heads], rows, most)


def _matrix(title: str, confusion: Confusion, most: int) -> Iterator[Table]:
    given = list(dict.fromkeys([*confusion, *(one for row in confusion.values() for one in row)]))
    if len(confusion) > _WIDEST_MATRIX:
        cells = [(n, a, b) for a, row in confusion.items() for b, n in row.items() if a != b]
        rows = [[a, b, _tasks(n)] for n, a, b in sorted(cells, key=lambda cell: -cell[0])]
        if rows:
            yield _table(title, [f"{title}: target", "Given", "Tasks"], rows, most)
    elif confusion:
        rows = [[a, *(_tasks(row.get(b, 0)) for b in given)] for a, row in confusion.items()]
        yield Table(title, [f"{title}: target \\ given", *given], rows)


def _tasks(number: float) -> str:
    """With several trials, a task may be divided among labels."""
    return f"{number:,.1f}".removesuffix(".0")


def as_lines(tables: Iterator[Table]) -> Iterator[Text]:
    for table in tables:
        rows = [
            [printable(one_line(c, _WIDEST_CELL)) for c in r] for r in (table.heads, *table.rows)
        ]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for number, row in enumerate(rows):
            yield line((_aligned(row, widths), "" if number else "bold"))
        if table.more:
            yield line((f"  and {count(table.more, 'more row')}, which --json has", "dim"))
        yield line()


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
    rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
    return "  ".join(["", row[0] + gaps[0], *rest])
