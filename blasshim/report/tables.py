"""Tables as plain text and as HTML."""

from collections.abc import Iterable, Sequence
from html import escape
from shutil import get_terminal_size
from textwrap import fill, wrap
from typing import NamedTuple

_NARROWEST_PROSE = 17


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str] | str]
    """A string is a heading for the rows below it."""
    right: Sequence[str]
    """The names of the columns of figures."""
    title: str = ""

    def text(self, width: int | None = None) -> str:
        """Within `width`, the last column wraps, or moves below its row if there is no room."""
        grid = [self.header, *(row for row in self.rows if not isinstance(row, str))]
        widths = [max(map(len, column)) for column in zip(*grid)]
        width = width or 10_000
        room = width - sum(widths[:-1]) - 3 * len(widths[:-1])
        is_below = room < min(widths[-1], _NARROWEST_PROSE)
        widths[-1:] = [] if is_below else [min(widths[-1], room)]

        def line(cells: Sequence[str]) -> str:
            return " | ".join(
                cell.rjust(size) if name in self.right else cell.ljust(size)
                for cell, size, name in zip(cells, widths, self.header)
            ).rstrip()

        lines = [self.title] if self.title else []
        lines += [line(self.header), "-+-".join("-" * size for size in widths)]
        for row in self.rows:
            if isinstance(row, str):
                lines.append(row if len(row) <= width else f"{row[: width - 3]}...")
            elif is_below:
                lines += [line(row), *(f"  {part}" for part in wrap(row[-1], width - 2))]
            else:
                first, *rest = wrap(row[-1], room) or [""]
                lines.append(line([*row[:-1], first]))
                lines += (line([*[""] * len(row[:-1]), part]) for part in rest)
        return "\n".join(lines)

    def html(self) -> str:
        def cells(tag: str, row: Sequence[str] | str) -> str:
            if isinstance(row, str):
                span = f'colspan="{len(self.header)}" style="text-align: left"'
                return f"<th {span}><code>{escape(row)}</code></th>"
            sides = ("right" if name in self.right else "left" for name in self.header)
            return "".join(
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for cell, side in zip(row, sides)
            )

        body = "".join(f"<tr>{cells('td', row)}</tr>\n" for row in self.rows)
        return (
            f"<table><caption>{escape(self.title)}</caption>\n"
            f"<thead><tr>{cells('th', self.header)}</tr></thead>\n<tbody>\n{body}</tbody></table>"
        )


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str]) -> str:
    """`right` names the columns of figures. No cell is wrapped or cut."""
    return Table(header, list(rows), right).text()


def page_text(*parts: Table | str) -> str:
    """Tables and paragraphs, fitted to the terminal."""
    width = get_terminal_size(fallback=(120, 0)).columns
    return "\n\n".join(
        part.text(width) if isinstance(part, Table) else fill(part, width) for part in parts
    )


def page_html(*parts: Table | str) -> str:
    return "\n".join(
        part.html() if isinstance(part, Table) else f"<p>{escape(part)}</p>" for part in parts
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    size = abs(seconds)
    if size >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.{0 if size >= 0.1 else 1 if size >= 0.001 else 2}f} ms"


def byte_count(size: int) -> str:
    for unit, name in ((2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} B"
