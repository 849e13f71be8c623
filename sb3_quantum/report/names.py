"""Which settings a report shows, and what it calls them."""

import re
import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from sb3_quantum import checks
from sb3_quantum.report.comparisons import CONTROL_CHANGES
from sb3_quantum.runs.results import Run, shared_changes, shared_keys

NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-\d+)?)")
COHORT_NAME = re.compile(r"(.*?)( \(at [\d,]+ steps\))?", re.DOTALL)  # a setting, and the suffix of one of its cohorts


def by_env(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Group the runs by their env's id."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.env, []).append(run)
    return groups


def short_labels(runs: Iterable[Run]) -> dict[tuple[str, str], str]:
    """Map each env and label to that label without the changes that all settings on the env have in common."""
    short: dict[tuple[str, str], str] = {}
    for env, group in by_env(runs).items():
        shared = shared_keys(group)
        short |= {(env, run.label): run.label_without(shared) for run in group}
    return short


def reading_order(run: Run) -> tuple[str, list[str | float], bool, str, int, str]:
    """A sorting key: 2 comes before 12, a control right after its circuit, and ``classical_2`` after ``hybrid_2``."""
    base_label = run.label_without(CONTROL_CHANGES)  # the same for a circuit and its controls
    # Skip the first word, and compare the numbers in the rest as numbers.
    pieces = NUMBER.split(base_label.lstrip(string.ascii_letters))  # text, number, text, ...
    natural_order = [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
    return run.env, natural_order, not base_label.startswith("hybrid"), base_label, len(run.overrides), run.label


def matches(name: str, pattern: str) -> bool:
    """Whether ``pattern`` is ``name``, in any letter case, or fits it with ``*`` and ``?``. Brackets are plain text."""
    return fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]"))


def matching_envs(known: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Those of ``known`` that fit any of ``patterns``, or all if there are none.

    :raises ValueError: if a pattern fits none.
    """
    for pattern in patterns:
        if not any(matches(env, pattern) for env in known):
            raise ValueError(f"Nothing is on the env {pattern!r}. {checks.suggest(pattern, known)}")
    return [env for env in known if not patterns or any(matches(env, pattern) for pattern in patterns)]


def select_runs(runs: Iterable[Run], only: Sequence[str] = (), envs: Sequence[str] = ()) -> list[Run]:
    """Choose the runs of some settings on some envs. In a name, ``*`` stands for any text, and letter case does not count.

    :param runs: as from :func:`find_runs`.
    :param only: the settings, as the report or ``sb3-quantum status`` names them. The default is all.
    :param envs: the envs' ids. The default is all.
    :return: the runs by env, and within an env in the order of ``only``.
    :raises ValueError: if a name fits no run.
    """
    runs = list(runs)
    wanted = matching_envs(by_env(runs), envs)
    runs = [run for run in runs if run.env in wanted]
    short = short_labels(runs)
    chosen: dict[int, Run] = {}  # by identity, so that a run that fits two patterns comes once
    for pattern in only or ["*"]:
        fitting = [run for run in runs if matches(run.label, pattern) or matches(short[run.env, run.label], pattern)]
        if only and not fitting:
            labels = dict.fromkeys(run.label for run in runs)
            raise ValueError(f"No setting is called {pattern!r}. {checks.suggest(pattern, labels)}")
        chosen |= {id(run): run for run in fitting}
    return sorted(chosen.values(), key=lambda run: run.env)


class Names:
    """The words that figures and tables show: the user's own label for a name, or else its short form.

    :param runs: the runs, whose envs and settings can have a label.
    :param labels: a mapping from names to labels, or ``NAME=TEXT`` for each.
    :param others: further names that can have a label.
    :raises ValueError: if a label is for no such name, or two settings on one env would look the same.
    """

    def __init__(
        self, runs: Sequence[Run] = (), labels: Mapping[str, str] | Sequence[str] = (), others: Collection[str] = ()
    ) -> None:
        self._short = short_labels(runs)
        self._shared = {env: shared_changes(group) for env, group in by_env(runs).items()}
        run_names = [name for (env, label), short in self._short.items() for name in (env, label, short)]
        self._known = dict.fromkeys([*run_names, *others])  # a set that keeps its order
        if isinstance(labels, Mapping):
            self._labels = dict(labels)
        else:
            self._labels = dict(_parse_label(text, self._known) for text in labels)
        for name in self._labels:
            if name not in self._known:
                raise ValueError(f"Nothing in this report is called {name!r}. {checks.suggest(name, self._known)}")
        self._require_distinct_settings()

    def _require_distinct_settings(self) -> None:
        shown: dict[tuple[str, str], str] = {}
        for env, label in self._short:
            text = self.setting(env, label)
            other = shown.setdefault((env, text), label)
            if other != label:
                raise ValueError(f"The settings {other!r} and {label!r} would both be called {text!r}")

    def __call__(self, name: str) -> str:
        """The user's label for ``name``, or else ``name`` itself."""
        return self._labels.get(name, name)

    def setting(self, env: str, name: str) -> str:
        """What to call a setting on ``env``. ``name`` is a run's label, perhaps with the suffix of a cohort."""
        match = COHORT_NAME.fullmatch(name)
        assert match is not None
        label, suffix = match.groups("")
        short = self._short.get((env, label), label)
        return self._labels.get(label, self(short)) + suffix

    def all_text(self) -> str:
        """All names and labels in one string, for choosing fonts that have their letters."""
        return "".join([*self._known, *self._labels.values()])

    def run(self, run: Run) -> str:
        """The title of a figure of one run."""
        return f"{self(run.env)}: {self.setting(run.env, run.label)}, seed {run.seed}"

    def file_name(self, run: Run) -> str:
        """The name of one run's files, which does not depend on the user's labels."""
        return f"{run.env} {self._short[run.env, run.label]} seed{run.seed}"

    def key(self, key: str) -> str:
        """What to call a dotted key of a grid."""
        return self._labels.get(key, self(short_key(key)))

    def shared(self, envs: Iterable[str]) -> list[str]:
        """A sentence for each env whose settings have changes in common, which their names leave out."""
        return [
            f"Every setting on {self(env)} has {self._shared[env]}." for env in dict.fromkeys(envs) if self._shared.get(env)
        ]


def short_key(key: str) -> str:
    """A dotted key without the prefix of the policy's options."""
    return key.removeprefix("policy_kwargs.")


def _parse_label(text: str, known: Collection[str]) -> tuple[str, str]:
    """Split ``NAME=TEXT``. Both sides can hold a ``=``, so the longest name that is known wins."""
    if "=" not in text:
        raise ValueError(f"A label must be given as NAME=TEXT, not {text!r}")
    splits = [(text[:index].strip(), text[index + 1 :].strip()) for index, letter in enumerate(text) if letter == "="]
    for name, label in reversed(splits):
        if name in known:
            return name, label
    return splits[-1]
