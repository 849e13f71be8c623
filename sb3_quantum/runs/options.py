"""The options of a run that are not part of its experiment."""

from dataclasses import dataclass

CHECKPOINT_EVERY = 50_000


@dataclass(frozen=True)
class RunOptions:
    """How to run an experiment. These options may differ from one start of a run to the next.

    :param checkpoint_every: the steps between checkpoints.
    :param device: torch's device, or ``"auto"`` for the fastest one.
    :param threads: torch's threads. The default is the number that the run last had, since the rounding depends on it.
    :param eval_every: the steps between periodic tests, or ``None`` for no tests.
    :param tensorboard: also log to the subfolder ``tensorboard`` of the run.
    """

    checkpoint_every: int = CHECKPOINT_EVERY
    device: str = "auto"
    threads: int | None = None
    eval_every: int | None = None
    tensorboard: bool = False

    def arguments(self) -> list[str]:
        """Return these options as arguments for the command line."""
        arguments = []
        for name, value in vars(self).items():
            option = f"--{name.replace('_', '-')}"
            if value is True:
                arguments.append(option)
            elif value:
                arguments.append(f"{option}={value}")
        return arguments
