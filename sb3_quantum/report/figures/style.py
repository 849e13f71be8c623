"""What all figures share: their width, colours and legends."""

import math
import textwrap
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_quantum import checks
from sb3_quantum.report.figures.fonts import drawable
from sb3_quantum.report.names import Names

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe and Ito's
MARKERS = "os^Dv<>"
WIDTHS = {"column": 3.25, "page": 6.75}  # inches, in a paper of two columns
NARROWEST = 2.5  # inches
WIDEST = 20
# The inches that text takes at the size of a legend.
LETTER_WIDTH = 0.058
LINE_HEIGHT = 0.145
RC_PARAMS: dict[Any, Any] = {  # Matplotlib types the keys as a literal of all its settings
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
    "font.size": 8,
    "text.parse_math": False,  # a setting's name may hold a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 8.5,
    "grid.alpha": 0.25,
    "grid.linewidth": 0.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.4,
}


def width_in_inches(width: str | float) -> float:
    """Read the user's choice of the figures' width.

    :raises ValueError: unless ``width`` is ``column``, ``page`` or a number of inches within the limits.
    """
    try:
        return WIDTHS.get(str(width).lower()) or checks.number("width", width, NARROWEST, WIDEST)
    except ValueError:
        raise ValueError(f"width must be column, page, or from {NARROWEST} to {WIDEST} inches, not {width!r}") from None


@dataclass(frozen=True)
class FigureStyle:
    """The user's choices for all figures.

    :param names: what to call settings, envs, keys and agents.
    :param width: the width of a figure, in inches.
    :param statistic: what to show of the seeds: ``"mean"`` or ``"iqm"``.
    """

    names: Names
    width: float
    statistic: str

    @property
    def is_narrow(self) -> bool:
        """Whether two panels do not fit side by side."""
        return self.width < 4.5

    @property
    def columns(self) -> tuple[str, str, str]:
        """The statistic and the ends of its interval, as a table of scores names them."""
        return ("iqm", "iqm_low", "iqm_high") if self.statistic == "iqm" else ("score", "low", "high")

    @property
    def statistic_name(self) -> str:
        return "IQM" if self.statistic == "iqm" else "mean"

    def figure(self, height: float | None = None) -> Figure:
        """An empty figure. Its default ``height``, in inches, suits one plot."""
        return Figure(figsize=(self.width, height or 1.6 + 0.17 * self.width), layout="constrained")

    def two_panels(self, height: float = 2.2, **options: Any) -> tuple[Figure, Axes, Axes]:
        """Two axes side by side, or in a narrow figure one above the other. ``options`` go to ``Figure.subplots``."""
        figure = self.figure(1.75 * height if self.is_narrow else height)
        first, second = figure.subplots(2, 1, **options) if self.is_narrow else figure.subplots(1, 2, **options)
        return figure, first, second

    def title(self, text: str, share: float = 1) -> str:
        """Break ``text`` into lines that fit a ``share`` of the width."""
        return wrapped(text, (share * self.width - 0.5) / 1.2)  # a title's letters are 1.2 times those of a legend


def wrapped(text: str, width: float) -> str:
    """Break ``text`` into lines of at most ``width`` inches, at a legend's size."""
    text = drawable(text)
    # textwrap counts characters, so a line gets fewer if some of them are wide.
    per_line = width / LETTER_WIDTH * len(text) / max(_display_width(text), 1)
    return textwrap.fill(text, max(int(per_line), 8))


def _display_width(text: str) -> int:
    """The width in Latin letters. A Chinese letter, for example, takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Put a legend below the plots, in as many columns as fit, and make the figure that much higher."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, width - 0.6) for label in entries]
    longest = max(_display_width(line) for label in labels for line in label.split("\n"))
    column_width = LETTER_WIDTH * longest + 0.45  # with the symbol and the gap
    n_columns = min(max(int(width / column_width), 1), len(labels))
    n_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / n_columns)
    figure.set_figheight(height + LINE_HEIGHT * n_lines + 0.1)
    # Labels are set afterwards, as Matplotlib takes one that begins with an underscore for hidden.
    legend = figure.legend(list(entries.values()), ["-"] * len(labels), loc="outside lower center", ncols=n_columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def steps_axis(axes: Axes) -> None:
    """Label the horizontal axis as agent steps, with ticks such as ``200k``."""
    axes.set_xlabel("agent steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
