"""One self-contained HTML page, with each figure also as PNG and PDF, and each table as CSV and LaTeX."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from sb3_quantum import storage
from sb3_quantum.report.text_table import TextTable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that begins with one of these
DPI = 200
SHOWN_DPI = 140  # a figure's pixels on the page for each inch in print
MAX_STEM_LENGTH = 150  # bytes


@dataclass(frozen=True)
class Picture:
    """A figure on the page.

    :param name: for its alternative text.
    :param stem: the name of its files, without an extension.
    :param png: the image, in base64.
    :param width: its width on the page, in pixels.
    :param notes: the sentences of its caption.
    """

    name: str
    stem: str
    png: str
    width: int
    notes: list[str]


@dataclass(frozen=True)
class Listing:
    """A table on the page, and the names of the files that hold the same table."""

    table: TextTable
    files: list[str]


@dataclass
class Page:
    """Collects the figures and tables of the page, and writes their files beside it.

    :param file: the HTML file to write.
    :ivar parts: the figures and tables, by the key of their section in ``page.html``.
    :ivar notes: sentences on what is not on the page.
    :ivar stems: the file names that are taken, in lower case.
    """

    file: Path
    parts: dict[str, list[Picture | Listing]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    stems: set[str] = field(default_factory=set)

    def _stem(self, name: str) -> str:
        """A file name that no other part has, also where letter case does not count."""
        base = re.sub(r"[^\w=+.]+", "-", name).strip("-.")
        encoded = base.encode()
        if len(encoded) > MAX_STEM_LENGTH:  # names often differ at their ends, so replace the middle with a hash
            head = encoded[:60].decode(errors="ignore")
            tail = encoded[-80:].decode(errors="ignore")
            base = f"{head}-{hashlib.sha256(name.encode()).hexdigest()[:8]}-{tail}"
        stem = base
        number = 1
        while stem.lower() in self.stems:
            number += 1
            stem = f"{base}-{number}"
        self.stems.add(stem.lower())
        return stem

    def _path(self, name: str) -> Path:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return self.file.with_name(name)

    def add_figure(
        self, section: str, name: str, figure: Figure, *, notes: list[str] | None = None, data: pd.DataFrame | None = None
    ) -> None:
        """Show a figure at the end of a section, and write it as PNG and PDF.

        :param section: the section's key in ``page.html``.
        :param name: tells the figure from the section's others, in its file names.
        :param figure: the figure.
        :param notes: sentences for its caption.
        :param data: the numbers that it shows, for a CSV of the same name.
        """
        stem = self._stem(f"{section} {name}")
        figure.savefig(self._path(f"{stem}.png"), dpi=DPI)
        figure.set_layout_engine("none")  # the PDF takes the layout that was just found
        figure.savefig(self._path(f"{stem}.pdf"), metadata={"CreationDate": None})
        if data is not None:
            self._write_csv(stem, data)
        png = base64.b64encode(self._path(f"{stem}.png").read_bytes()).decode()
        picture = Picture(name, stem, png, round(SHOWN_DPI * figure.get_figwidth()), notes or [])
        self.parts.setdefault(section, []).append(picture)

    def add_table(self, section: str, name: str, table: TextTable, data: pd.DataFrame, *, on_top: bool = False) -> None:
        """Show a table, and write it as LaTeX and CSV.

        :param section: the section's key in ``page.html``.
        :param name: the name of its files.
        :param table: what the page and the LaTeX file show.
        :param data: what the CSV holds, which is usually more.
        :param on_top: put it at the beginning of the section, and not at the end.
        """
        stem = self._stem(name)
        self._write_csv(stem, data)
        self._path(f"{stem}.tex").write_text(table.latex(), encoding="utf-8")
        parts = self.parts.setdefault(section, [])
        parts.insert(0 if on_top else len(parts), Listing(table, [f"{stem}.csv", f"{stem}.tex"]))

    def add_data(self, name: str, data: pd.DataFrame) -> None:
        """Write a CSV that the page does not show."""
        if len(data):
            self._write_csv(self._stem(name), data)

    def _write_csv(self, stem: str, data: pd.DataFrame) -> None:
        escaped = data.astype(object).map(_escape_formula).rename(columns=_escape_formula)
        escaped.to_csv(self._path(f"{stem}.csv"), index=False)

    def add_note(self, note: str) -> None:
        """Say why something is not on the page."""
        if note not in self.notes:
            self.notes.append(note)

    def write(self, *, finished: bool = True) -> None:
        """Write the page with all parts so far. Unless it is ``finished``, it says that more will come."""
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
        html = environment.get_template("page.html").render(parts=self.parts, notes=self.notes, finished=finished)
        with storage.replacing(self.file) as file:
            file.write(html.encode())


def _escape_formula(cell: object) -> object:
    """Keep text from starting a spreadsheet's formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
