"""The commands that take a trained agent."""

import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sb3_quantum import checks, storage
from sb3_quantum.cli import sweep_scores
from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.cli.options import GymPackages, trusted_packages
from sb3_quantum.plain import Options

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from sb3_quantum.evaluation.scores import Evaluation
    from sb3_quantum.quantum.compile.noise import Noise

Agent = Annotated[str, Argument(help="A shipped name (hybrid-pong), an exported folder, a run or a zip in it, or a Hub id.")]
Revision = Annotated[str | None, Option(help="For a Hub id: a branch, tag or commit.")]
Trust = Annotated[bool, Option("--trust-pickle", help="Open an SB3 zip as SB3 does. It can run any code.")]
Seed = Annotated[int, Option(min=0, help="Decides the games.")]
Epsilon = Annotated[float | None, Option(help="The probability of a random action. Default: 0.01 on Atari, else 0.")]
Episodes = Annotated[int, Option(min=0, help="Episodes for each protocol's score; 0 for no scores and no replay.")]
Protocol = Annotated[str | None, Option(help="thesis or strict. Default: the env as trained on.")]

# The label and the number format with which `hardware` shows each field of a Deviation.
DEVIATIONS = {
    "agreement": ("same action", ".0%"),
    "action_error": ("error in the action", ".3g"),
    "q_error": ("error in Q", ".3g"),
    "regret": ("Q lost by the choice", ".2g"),
    "output_error": ("error in the circuit's outputs", ".3f"),
}


def open_agent(agent: str, gym_packages: list[str] | None, trust_pickle: bool, revision: str | None = None) -> "BaseAlgorithm":
    """Load the agent that a command's arguments name, to play it."""
    from sb3_quantum.hub.load import load_to_play

    packages = trusted_packages(gym_packages, trust_pickle)
    return load_to_play(agent, revision=revision, trust_pickle=trust_pickle, gym_packages=packages)


def evaluate(
    agent: Agent,
    episodes: Annotated[int, Option(min=1, help="Episodes for each row.")] = 10,
    protocol: Annotated[
        list[str] | None, Option(help="thesis, or strict (no-op starts, sticky actions). Default on Atari: both.")
    ] = None,
    noise: Annotated[
        list[str] | None,
        Option(help="Rates (depolarizing=0.01,readout=0.02) or a fake backend (fake_manila), simulated fast. Repeatable."),
    ] = None,
    shots: Annotated[list[int] | None, Option(min=1, help="Shots for each measured basis. Repeatable.")] = None,
    backend: Annotated[str | None, Option(help="Run through Qiskit, far more slowly: aer, or a fake backend.")] = None,
    ideal: Annotated[bool, Option("--ideal", help="Score the ideal circuit, also if the agent's setting has noise.")] = False,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="A folder: add the results to its evaluations.jsonl, for `report`.")] = None,
    revision: Revision = None,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Score an agent. Under noise or shots, also say how often its action is the ideal circuit's.

    The circuit runs as in the agent's setting, unless --noise, --shots, --backend or --ideal takes the place of all that.
    Given a sweep's folder, score every run, keep each result in its run's folder or in --out, and sum up each setting.
    """
    conditions = _conditions(backend, noise or [], shots or [], ideal=ideal)
    if sweep_scores.is_sweep(agent):
        sweep_scores.evaluate(
            agent,
            episodes,
            protocols=protocol or [],
            conditions=conditions,
            epsilon=epsilon,
            seed=seed,
            out=out,
            revision=revision,
            trust_pickle=trust_pickle,
            gym_packages=gym_packages,
        )
        return

    from sb3_quantum.envs.describe import env_recipe
    from sb3_quantum.envs.recipe import PROTOCOLS
    from sb3_quantum.evaluation import scores
    from sb3_quantum.quantum.layer import set_backend

    model = open_agent(agent, gym_packages, trust_pickle, revision)
    protocols: list[str | None] = [checks.choice("protocol", name, PROTOCOLS) for name in protocol or []]
    if not protocols:
        protocols = scores.default_protocols(env_recipe(model))
    # Try the later conditions now, so that a mistake in one does not wait for the episodes of the others.
    for later in conditions[1:]:
        set_backend(model, **later)

    # Each pair of a condition and a protocol is one row. The condition None leaves the circuit as the agent's setting has it.
    row_conditions: list[Options | None] = [*conditions] or [None]
    cases = list(product(row_conditions, protocols))
    results: list[Evaluation] = []
    with progress_bar("episodes") as show:
        for condition, protocol_name in cases:
            if condition is not None:
                set_backend(model, **condition)
            result = scores.evaluate(
                model,
                episodes,
                protocol=protocol_name,
                epsilon=epsilon,
                seed=seed,
                progress=lambda done: show(len(results) * episodes + done, len(cases) * episodes, ""),
            )
            results.append(result)
            if out is not None:
                row = {"format_version": scores.FORMAT_VERSION, "agent": agent, "agent_step": model.num_timesteps}
                storage.append_json_line(out / scores.FILE_NAME, row | asdict(result))
    print_table(["protocol", "circuit", "episodes", "epsilon", "mean score", "range", "agreement"], map(_row, results))


def _conditions(backend: str | None, noise_texts: list[str], shots: list[int], *, ideal: bool) -> list[Options]:
    """Return the arguments of ``set_backend`` for each way to run the circuit. There are none if the user has chosen none."""
    conditions: list[Options] = [{}] if ideal else []
    if backend or noise_texts or shots:
        noises: list[Noise | None] = [parse_noise(text) for text in noise_texts] or [None]
        shot_counts: list[int | None] = [*shots] or [None]
        conditions += [{"backend": backend, "noise": noise, "shots": count} for noise, count in product(noises, shot_counts)]
    return conditions


def _row(result: "Evaluation") -> tuple[object, ...]:
    span = f"{min(result.scores):g} to {max(result.scores):g}"
    agreement = None if result.agreement is None else f"{result.agreement:.1%}"
    return result.protocol, result.circuit, len(result.scores), result.epsilon, result.summary(), span, agreement


def parse_noise(text: str) -> "Noise":
    """Read ``--noise``.

    :param text: error rates, such as ``depolarizing=0.01,readout=0.02``, or the name of a fake backend.
    :return: the rates by name, or that name.
    :raises ValueError: if the rates are malformed.
    """
    from sb3_quantum.config.yaml_files import parse_assignments

    if "=" not in text:
        return text
    return {key.lower(): value for key, value in parse_assignments(text.split(",")).items()}


def hardware(
    agent: Agent,
    backend: Annotated[str, Option(help="ibm_NAME, through your saved account, and billed; or a fake backend, or aer.")],
    states: Annotated[int, Option(help="The states to send, up to 5000.")] = 100,
    shots: Annotated[int, Option(min=1, help="Shots for each state and measured basis.")] = 1000,
    episodes: Annotated[int, Option(min=1, help="The simulated games to take the states from.")] = 3,
    protocol: Protocol = None,
    max_seconds: Annotated[float | None, Option(help="The budget in billed time. Default: 180 on a real backend.")] = None,
    out: Annotated[
        Path | None, Option(help="A JSON file for the job's id and results. Default on a real backend: BACKEND.json.")
    ] = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    revision: Revision = None,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Send states of simulated games to a backend as one job, and compare its actions and Q-values with the ideal ones.

    The same command again sends nothing: it takes the job that --out holds, and waits for it if need be.
    """
    from sb3_quantum.evaluation.hardware import compare_on_backend
    from sb3_quantum.quantum.backends.ibm import real_backend

    model = open_agent(agent, gym_packages, trust_pickle, revision)
    # Only this option turns a name into a billed backend. A name in a stored agent never does.
    is_real = backend.lower().startswith("ibm_")
    if is_real and out is None:
        out = Path(f"{backend.lower()}.json")
    result = compare_on_backend(
        model,
        real_backend(backend.lower()) if is_real else backend,
        states=states,
        shots=shots,
        episodes=episodes,
        protocol=protocol,
        epsilon=epsilon,
        seed=seed,
        max_seconds=max_seconds,
        out=out,
    )
    print(f"{result.states:,} of the {result.steps:,} states that the simulator played, with 95% intervals:")
    rows = []
    for field, (label, number_format) in DEVIATIONS.items():
        on_backend = getattr(result.on_backend, field)
        shots_only = getattr(result.shots_only, field)
        if on_backend is not None:
            rows.append((label, format(on_backend, number_format), format(shots_only, number_format)))
    print_table(["against the ideal circuit", f"{result.backend}, {shots} shots", f"{shots} shots alone"], rows)
    print(f"{'This is' if is_real else 'On a real backend this takes'} {result.cost}.")
    if out is not None:
        print(f"The job and its results are in {out}")


def play(
    agent: Agent,
    out: Annotated[Path, Option(help="The GIF to write.")] = Path("play.gif"),
    steps: Annotated[int, Option(help="The most steps to show, up to 5000.")] = 600,
    protocol: Protocol = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    revision: Revision = None,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Write a GIF of an agent, with its Q-values and each qubit's <Z> beside the game."""
    from sb3_quantum.evaluation.gif import write_gif

    model = open_agent(agent, gym_packages, trust_pickle, revision)
    score = write_gif(model, out, steps=steps, seed=seed, epsilon=epsilon, protocol=protocol)
    print(f"Wrote {out}: a score of {score:g} within {steps} steps")


def export(
    agent: Agent,
    out: Annotated[Path, Option(help="A new folder.")],
    episodes: Episodes = 10,
    bare: Annotated[bool, Option("--bare", help="Only agent.json and the weights: no card, no RL Zoo files.")] = False,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Write an agent as safetensors and JSON, with a model card and RL Zoo's layout."""
    _export(agent, open_agent(agent, gym_packages, trust_pickle), out, episodes=episodes, bare=bare)
    print(f"Wrote {out}")


def _export(agent: str, model: "BaseAlgorithm", out: Path, **options: Any) -> None:
    """Export a model with the logs of its run, ``agent``, and print its scores. ``options`` go to ``export_agent``."""
    from sb3_quantum.hub.export import export_agent
    from sb3_quantum.runs.episodes import monitor_files

    run = Path(agent).parent if Path(agent).is_file() else Path(agent)
    with progress_bar("episodes") as show:
        evaluations = export_agent(model, out, logs=monitor_files(run), progress=show, **options)
    for result in evaluations:
        conditions = "" if result.circuit == "ideal" else f", with {result.circuit}"
        print(f"{result.protocol or result.env}{conditions}: {result.summary()}, {len(result.scores)} counted")


def push(
    agent: Agent,
    repo: Annotated[str, Argument(help="The Hub id to write to, as user/name.")],
    public: Annotated[bool, Option("--public", help="Make a new repo public. By default it is private.")] = False,
    episodes: Episodes = 10,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Upload an agent to the Hugging Face Hub, exporting it first unless it is a whole export already."""
    from sb3_quantum.hub.push import push_folder, require_repo_id
    from sb3_quantum.stored.sources import DESCRIPTION

    require_repo_id(repo)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(agent)
        is_full_export = (folder / DESCRIPTION).exists() and (folder / "README.md").exists()
        if not is_full_export:
            folder = Path(scratch) / "agent"
            _export(agent, open_agent(agent, gym_packages, trust_pickle), folder, episodes=episodes, repo_id=repo)
        print(f"Pushed to {push_folder(folder, repo, private=not public)}")


def qasm(
    agent: Agent,
    out: Annotated[Path | None, Option(help="The file to write. Default: print it.")] = None,
    step: Annotated[int, Option(min=0, help="Bind the observation after this many greedy steps.")] = 0,
    seed: Seed = 0,
    revision: Revision = None,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Export an agent's circuit, bound for one observation, as OpenQASM 3."""
    from sb3_quantum.evaluation.player import Player
    from sb3_quantum.evaluation.trace import to_qasm

    player = Player(open_agent(agent, gym_packages, trust_pickle, revision), epsilon=0, seed=seed)
    game = player.new_episode()
    for _ in range(step):
        player.step(game, player.choose([game])[0])
    text = to_qasm(player.model, game.observation)
    if out is None:
        print(text, end="")
    else:
        with storage.replacing(out) as file:
            file.write(text.encode())


COMMANDS = (evaluate, hardware, play, export, push, qasm)
