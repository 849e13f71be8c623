"""The ``sb3-quantum`` command: it parses arguments, prints, and sets the exit status.

A command imports what it needs when it runs, so that ``--help`` does not wait for torch and Qiskit.
"""

import sys
import warnings

import typer

from sb3_quantum.cli import agents, inspection, results, training, tuning
from sb3_quantum.finite import NonFiniteError
from sb3_quantum.runs.interruption import Interrupted

app = typer.Typer(
    help="Train, compare, evaluate and share hybrid quantum-classical agents.\n\n"
    "Exit status: 0 done; 1 the work failed; 2 bad input; 128 + N stopped by signal N, after saving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (*training.COMMANDS, *tuning.COMMANDS, *results.COMMANDS, *agents.COMMANDS, *inspection.COMMANDS):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Run one command. An expected error is printed without a traceback.

    :param arguments: the command line without the program's name. The default is ``sys.argv``.
    :raises SystemExit: with the exit status.
    """
    warnings.filterwarnings("always", "At step", UserWarning)  # show each health warning, also one that repeats
    try:
        app(arguments, prog_name="sb3-quantum")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except Exception as error:
        from sb3_quantum.quantum.backends.jobs import BudgetError, JobError

        if not isinstance(error, ValueError | OSError | MemoryError | NonFiniteError | BudgetError | JobError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ValueError) else 1)
