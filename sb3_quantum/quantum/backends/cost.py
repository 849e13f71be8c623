"""What jobs cost, in shots and in billed time."""

from dataclasses import dataclass

SHOTS_PER_JOB = 10_000_000  # circuits times shots: quantum.cloud.ibm.com/docs/guides/job-limits
# IBM's rule of thumb: quantum.cloud.ibm.com/docs/guides/estimate-job-run-time
SECONDS_PER_JOB = 2.0
SECONDS_PER_SHOT = 0.00035


@dataclass(frozen=True)
class Cost:
    """The cost of one or more jobs. Costs can be added.

    :param jobs: the number of jobs.
    :param circuits: their circuits, of which there is one for each set of angles and each measurement basis.
    :param shots: the shots of all those circuits together.
    """

    jobs: int = 0
    circuits: int = 0
    shots: int = 0

    @property
    def seconds(self) -> float:
        """The estimated time that is billed."""
        return SECONDS_PER_JOB * self.jobs + SECONDS_PER_SHOT * self.shots

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.jobs + other.jobs, self.circuits + other.circuits, self.shots + other.shots)

    def __str__(self) -> str:
        jobs = "1 job" if self.jobs == 1 else f"{self.jobs:,} jobs"
        return f"{jobs} of {self.circuits:,} circuits and {self.shots:,} shots in all, about {self.seconds:,.0f} s billed"
