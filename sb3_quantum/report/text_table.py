"""A table as a reader sees it, on the page and in LaTeX. Every cell is plain text."""

import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pylatexenc.latexencode import UnicodeToLatexEncoder

from sb3_quantum.statistics import ENOUGH_SEEDS, MIN_SEEDS

MINUS = "\N{MINUS SIGN}"
MISSING = "\N{EN DASH}"
DAGGER = "\N{DAGGER}"
FEW_SEEDS = f"Fewer than {ENOUGH_SEEDS} seeds: the interval is too narrow. Below {MIN_SEEDS} seeds there is none."
ENV = "Env"  # the header of a first column that names each env once, before its rows
HEADER_LETTERS = 13  # a longer header is broken into lines in LaTeX

_encoder = UnicodeToLatexEncoder(unknown_char_policy="keep", unknown_char_warning=False)


@dataclass(frozen=True)
class TextTable:
    """A table whose cells have been formatted.

    :param headers: the columns' headers.
    :param rows: the cells of each row.
    :param text_columns: the headers of the columns that are set flush left. The others hold numbers.
    :param notes: sentences for its caption.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Collection[str]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, records: Sequence[Mapping[str, str]], text_columns: Collection[str], notes: Sequence[str] = ()) -> "TextTable":
        """Make a table from each row's cells by header. A column whose cells are all empty or missing is left out."""
        headers = [header for header in records[0] if any(record[header] not in ("", MISSING) for record in records)]
        return cls(headers, [[record[header] for header in headers] for record in records], text_columns, notes)

    @property
    def footnote(self) -> str:
        """The explanation of the dagger, if any number has one."""
        has_dagger = (
            cell.endswith(DAGGER)
            for row in self.rows
            for header, cell in zip(self.headers, row, strict=True)
            if header not in self.text_columns
        )
        return f"{DAGGER} {FEW_SEEDS}" if any(has_dagger) else ""

    def latex(self) -> str:
        """A ``tabular`` for the package booktabs. The notes are comments, for the user's caption."""
        # An env's name takes a row of its own in the place of a column, which leaves more width.
        is_by_env = self.headers[0] == ENV
        first = 1 if is_by_env else 0
        headers = self.headers[first:]
        alignment = "".join("l" if header in self.text_columns else "r" for header in headers)

        def full_row(text: str) -> str:
            return rf"\multicolumn{{{len(headers)}}}{{l}}{{{text}}} \\"

        lines = [f"% {' '.join(note.split())}" for note in (r"Needs \usepackage{booktabs}.", *self.notes)]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", " & ".join(map(_stacked, headers)) + r" \\"]
        if not is_by_env:
            lines.append(r"\midrule")
        for row in self.rows:
            if is_by_env and row[0]:
                lines += [r"\midrule", full_row(rf"\emph{{{escape(row[0])}}}")]
            lines.append(" & ".join(map(escape, row[first:])) + r" \\")
        lines.append(r"\bottomrule")
        if self.footnote:
            lines.append(full_row(rf"\footnotesize {escape(DAGGER)}Fewer than {ENOUGH_SEEDS} seeds."))
        return "\n".join([*lines, r"\end{tabular}", ""])


def _stacked(header: str) -> str:
    """Break a long header, so that the table fits a page."""
    lines = [escape(line) for line in textwrap.wrap(header, HEADER_LETTERS, break_long_words=False)]
    return lines[0] if len(lines) == 1 else r"\shortstack[r]{" + r"\\".join(lines) + "}"


def escape(text: str) -> str:
    """LaTeX that prints ``text`` as it is. Letters that LaTeX has no name for, such as Chinese ones, are kept."""
    latex = _encoder.unicode_to_latex(" ".join(text.split())).replace("|", r"\textbar{}")
    latex = latex.replace(r"{\textdagger}", r"\ensuremath{^\dagger}")  # a basic TeX has the text symbol only as a bitmap
    # Keep hyphens from joining into a dash, and a leading [ or * from being read as an option of the line end before it.
    latex = latex.replace("--", "-{}-").replace("--", "-{}-")
    return "{}" + latex if latex.startswith(("[", "*")) else latex


def number(value: float | None, scale: float | None = None) -> str:
    """Format a number with three significant digits, or with all digits before the point if those are more.

    :param value: the number. ``None`` and NaN give a dash.
    :param scale: take the decimals that this number would get, so that several numbers line up.
    :return: text with a true minus sign, and with commas between thousands.
    """
    if value is None or math.isnan(value):
        return MISSING
    size = abs(value if scale is None else scale)
    if 0 < size < 1e-4:
        return f"{value:z.2e}".replace("-", MINUS)
    decimals = max(2 - math.floor(math.log10(size) + 1e-9), 0) if size else 0
    return f"{value:z,.{decimals}f}".replace("-", MINUS)


def count(value: float | None) -> str:
    """Format a number without decimals."""
    return number(value, scale=100)


def span(least: int, most: int) -> str:
    """Format a range of integers, or one integer if both ends are equal."""
    return count(least) if least == most else f"{count(least)} to {count(most)}"


def interval(value: float | None, low: float | None, high: float | None, scale: float | None = None) -> str:
    """``value [low, high]``, or the value alone if it has no interval."""
    if value is None or low is None or high is None or math.isnan(low):
        return number(value, scale)
    scale = scale or max(abs(value), abs(low), abs(high))
    return f"{number(value, scale)} [{number(low, scale)}, {number(high, scale)}]"


def seed_count(seeds: int | str, too_few: bool) -> str:
    """Format a number of seeds, with a dagger if they are too few."""
    return f"{seeds}{DAGGER if too_few else ''}"
