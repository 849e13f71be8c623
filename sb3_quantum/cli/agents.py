"""The commands that take a trained agent."""

import json
import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from stable_baselines3.common.base_class import BaseAlgorithm
from typer import Argument, Option

from sb3_quantum import checks, storage
from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.evaluation import scores
from sb3_quantum.evaluation.gif import write_gif
from sb3_quantum.evaluation.recipe import PROTOCOLS, EnvRecipe
from sb3_quantum.evaluation.trace import to_qasm
from sb3_quantum.hub.export import export_agent, push_folder, require_repo_id
from sb3_quantum.hub.files import DESCRIPTION
from sb3_quantum.hub.load import load_agent
from sb3_quantum.quantum.layer import set_backend
from sb3_quantum.runs.episodes import monitor_files
from sb3_quantum.settings.files import parse_assignments

Agent = Annotated[str, Argument(help="A shipped name (hybrid-pong), an exported folder, a run or a zip in it, or a Hub id.")]
Revision = Annotated[str | None, Option(help="For a Hub id: a branch, tag or commit.")]
Trust = Annotated[bool, Option("--trust-pickle", help="Open a stock SB3 zip. It can run any code.")]
Seed = Annotated[int, Option(min=0, help="The first episode's seed.")]
Epsilon = Annotated[float | None, Option(help="The chance of a random action. Default: 0.01 on Atari, else 0.")]
Episodes = Annotated[int, Option(min=0, help="Episodes for each protocol's score; 0 for no scores and no replay.")]


def evaluate(
    agent: Agent,
    episodes: Annotated[int, Option(min=1, help="Episodes for each row.")] = 10,
    protocol: Annotated[
        list[str] | None, Option(help="thesis, or strict (no-op starts, sticky actions). Default on Atari: both.")
    ] = None,
    noise: Annotated[
        list[str] | None,
        Option(help="Rates (depolarizing=0.01,readout=0.02) or a fake device (fake_manila), simulated fast. Repeatable."),
    ] = None,
    shots: Annotated[list[int] | None, Option(min=1, help="Shots for each measured basis. Repeatable.")] = None,
    backend: Annotated[str | None, Option(help="Run through Qiskit, far more slowly: aer, or a fake device.")] = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help=f"A folder: add the results to its {scores.FILE_NAME}, for `report`.")] = None,
    revision: Revision = None,
    trust_pickle: Trust = False,
) -> None:
    """Score an agent. Under noise or shots, also say how often its action is the ideal circuit's."""
    model = load_agent(agent, revision=revision, trust_pickle=trust_pickle)
    usual: list[Any] = [None] if EnvRecipe.of(model).preprocessing == "none" else list(PROTOCOLS)
    protocols = [checks.choice("protocol", name, PROTOCOLS) for name in protocol] if protocol else usual
    counts: list[int | None] = [*shots] if shots else [None]
    noises = [parse_noise(text) for text in noise or []]
    conditions: list[dict[str, Any]] = [
        {"backend": backend, "noise": rates, "shots": count} for rates, count in product(noises or [None], counts)
    ]
    for condition in conditions[1:]:  # a mistake in the last should not wait for the others' episodes
        set_backend(model, **condition)
    rows: list[tuple[object, ...]] = []
    with progress_bar("episodes") as show:
        for condition, name in product(conditions, protocols):
            if any(condition.values()):
                set_backend(model, **condition)
            result = scores.evaluate(
                model,
                episodes,
                protocol=name,
                epsilon=epsilon,
                seed=seed,
                progress=lambda done: show(len(rows) * episodes + done, len(conditions) * len(protocols) * episodes, ""),
            )
            score = f"{result.mean:.1f} +- {result.std:.1f}", f"{min(result.scores):g} to {max(result.scores):g}"
            agreement = None if result.agreement is None else f"{result.agreement:.1%}"
            rows.append((name, scores.describe(condition), episodes, result.epsilon, *score, agreement))
            if out is not None:
                out.mkdir(parents=True, exist_ok=True)
                row = {"format_version": scores.FORMAT_VERSION, "agent": agent, **condition, **asdict(result)}
                with (out / scores.FILE_NAME).open("a") as file:
                    file.write(json.dumps(row) + "\n")
    print_table(["protocol", "circuit", "episodes", "epsilon", "mean score", "range", "agreement"], rows)


def parse_noise(text: str) -> Any:
    return {key.lower(): value for key, value in parse_assignments(text.split(",")).items()} if "=" in text else text


def play(
    agent: Agent,
    out: Annotated[Path, Option(help="The GIF to write.")] = Path("play.gif"),
    steps: Annotated[int, Option(help="The most steps to show, up to 5000.")] = 600,
    protocol: Annotated[str | None, Option(help="thesis or strict. Default: the env as trained on.")] = None,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    revision: Revision = None,
    trust_pickle: Trust = False,
) -> None:
    """Write a GIF of an agent, with its Q-values and each qubit's <Z> beside the game."""
    model = load_agent(agent, revision=revision, trust_pickle=trust_pickle)
    score = write_gif(model, out, steps=steps, seed=seed, epsilon=epsilon, protocol=protocol)
    print(f"Wrote {out}: a score of {score:g} within {steps} steps")


def export(
    agent: Agent,
    out: Annotated[Path, Option(help="A new folder.")],
    episodes: Episodes = 10,
    bare: Annotated[bool, Option("--bare", help="Only agent.json and the weights: no card, no RL Zoo files.")] = False,
    trust_pickle: Trust = False,
) -> None:
    """Write an agent as safetensors and JSON, with a model card and RL Zoo's layout."""
    _export(agent, load_agent(agent, trust_pickle=trust_pickle), out, episodes=episodes, bare=bare)
    print(f"Wrote {out}")


def _export(agent: str, model: BaseAlgorithm, out: Path, **options: Any) -> None:
    run = Path(agent).parent if Path(agent).is_file() else Path(agent)
    with progress_bar("episodes") as show:
        evaluations = export_agent(model, out, logs=monitor_files(run), progress=show, **options)
    for result in evaluations:
        print(f"{result.protocol or result.env}: {result.mean:.1f} +- {result.std:.1f} over {len(result.scores)} episodes")


def push(
    agent: Agent,
    repo: Annotated[str, Argument(help="The Hub id to write to, as user/name.")],
    public: Annotated[bool, Option("--public", help="Make a new repo public. By default it is private.")] = False,
    episodes: Episodes = 10,
    trust_pickle: Trust = False,
) -> None:
    """Upload an agent to the Hugging Face Hub, exporting it first unless it is a whole export already."""
    require_repo_id(repo)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(agent)
        if not ((folder / DESCRIPTION).exists() and (folder / "README.md").exists()):
            folder = Path(scratch) / "agent"
            _export(agent, load_agent(agent, trust_pickle=trust_pickle), folder, episodes=episodes, repo_id=repo)
        print(f"Pushed to {push_folder(folder, repo, private=not public)}")


def qasm(
    agent: Agent,
    out: Annotated[Path | None, Option(help="The file to write. Default: print it.")] = None,
    step: Annotated[int, Option(min=0, help="Bind the observation after this many greedy steps.")] = 0,
    seed: Seed = 0,
    revision: Revision = None,
    trust_pickle: Trust = False,
) -> None:
    """Export an agent's circuit, bound for one observation, as OpenQASM 3."""
    model = load_agent(agent, revision=revision, trust_pickle=trust_pickle, seed=seed)
    assert model.env is not None
    observation: Any = model.env.reset()
    for _ in range(step):
        observation = model.env.step(model.predict(observation, deterministic=True)[0])[0]
    text = to_qasm(model, observation)
    if out is None:
        print(text, end="")
    else:
        with storage.replacing(out) as file:
            file.write(text.encode())


COMMANDS = (evaluate, play, export, push, qasm)
