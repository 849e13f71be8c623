"""Progress bars and tables. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

LOG_SECONDS = 60  # between lines of progress, when the output is not a terminal


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int, str], None]]:
    """Show progress on stderr: a bar on a terminal, and one line a minute in a log file.

    :param unit: what is counted, such as ``"steps"``.
    :return: a context manager that gives the function ``show(done, total, note)``.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(unit),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        last_line = time.monotonic()

        def show(done: int, total: int, note: str) -> None:
            nonlocal last_line
            task = bar.task_ids[0] if bar.task_ids else bar.add_task(note, total=total, completed=done)
            bar.update(task, completed=done, total=total, description=note)
            if not console.is_terminal and time.monotonic() - last_line > LOG_SECONDS:
                last_line = time.monotonic()
                console.print(f"{done}/{total} {unit} {note}", markup=False, highlight=False)

        yield show


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table without borders.

    :param headers: the columns' names.
    :param rows: the cells of each row. ``None`` is shown as an empty cell.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=1000)  # keeps each row on one line in a file or a pipe
    console.print(table)
