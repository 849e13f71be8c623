"""The model card of an exported agent."""

import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.trust import packages_needed
from sb3_quantum.evaluation.drawing import draw_circuit
from sb3_quantum.evaluation.scores import Evaluation
from sb3_quantum.networks.parts import acting_circuit, acting_network

CARD = "README.md"
REPLAY = "replay.gif"
DRAWING = "circuit.png"
FILES = (CARD, REPLAY, DRAWING)
PROTOCOL_NAMES = {
    "thesis": "thesis: no no-op starts, no sticky actions",
    "strict": "strict: up to 30 no-op starts, sticky actions 0.25",
    None: "the env as trained on",
}


def write_card(
    agent: BaseAlgorithm, config: RunConfig, evaluations: Sequence[Evaluation], folder: Path, repo_id: str | None
) -> None:
    """Write ``README.md``, and the drawing of the circuit that it shows.

    :param agent: the exported model.
    :param config: its experiment.
    :param evaluations: the scores to show.
    :param folder: where to write. If it has a ``replay.gif``, the card shows that too.
    :param repo_id: the Hub id for the usage example, if it is known.
    """
    layer = acting_circuit(agent)
    kind = "Classical" if layer is None else "Hybrid quantum-classical"
    n_weights = sum(parameter.numel() for parameter in acting_network(agent).parameters())
    parts = [
        _front_matter(config, evaluations, is_quantum=layer is not None),
        f"# {kind} {config.algo.upper()} agent for {config.env.id}",
        f"`{config.policy}` with {n_weights:,} parameters, trained for {config.steps:,} steps with sb3-quantum.",
    ]
    if (folder / REPLAY).exists():
        parts.append(f"![The agent playing]({REPLAY})")
    if evaluations:
        parts += ["## Scores", _score_table(evaluations)]
    parts += ["## Usage", *_usage(config, repo_id)]
    if layer is not None:
        circuit = layer.parametrized_circuit.circuit
        draw_circuit(circuit).savefig(folder / DRAWING, dpi=90, bbox_inches="tight")
        parts += ["## Circuit", f"It was simulated. It has {circuit.num_qubits} qubits.", f"![The circuit]({DRAWING})"]
    settings = yaml.safe_dump(config.section(), sort_keys=False)
    parts += ["## Settings", textwrap.indent(settings, "    ")]
    (folder / CARD).write_text("\n\n".join(parts), encoding="utf-8")


def with_repo_id(card: bytes, repo_id: str) -> bytes:
    """The card with ``repo_id`` in its usage example. All else stays, as its author may have edited it."""
    call = f"model = load_agent({json.dumps(repo_id)}".encode()
    # The comment at the end of the line tells our example from one that the author has added.
    return re.sub(rb'(?m)^model = load_agent\("[^"]*"(?=.*# with its env)', lambda _: call, card, count=1)


def _front_matter(config: RunConfig, evaluations: Sequence[Evaluation], *, is_quantum: bool) -> str:
    """The YAML header from which the Hub takes a repo's tags and scores."""
    env_id = config.env.id
    tags = [env_id, "sb3-quantum", "reinforcement-learning"]
    if is_quantum:
        tags += ["quantum", "qiskit"]
    header: dict[str, object] = {
        "library_name": "stable-baselines3",
        "pipeline_tag": "reinforcement-learning",
        "tags": tags,
    }
    metrics = [
        {"type": "mean_reward", "name": f"mean_reward ({_conditions(each)})", "value": each.summary("+/-", digits=2)}
        for each in evaluations
    ]
    if metrics:
        task = {"type": "reinforcement-learning", "name": "reinforcement-learning"}
        results = [{"task": task, "dataset": {"name": env_id, "type": env_id}, "metrics": metrics}]
        header["model-index"] = [{"name": config.algo.upper(), "results": results}]
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---"


def _conditions(evaluation: Evaluation) -> str:
    protocol = PROTOCOL_NAMES[evaluation.protocol]
    return protocol if evaluation.circuit == "ideal" else f"{protocol}; {evaluation.circuit}"


def _score_table(evaluations: Sequence[Evaluation]) -> str:
    rows = [f"| {_conditions(each)} | {len(each.scores)} | {each.epsilon:g} | {each.summary('±')} |" for each in evaluations]
    return "\n".join(["| Conditions | Episodes | Epsilon | Raw score, mean ± deviation |", "|---|---|---|---|", *rows])


def _usage(config: RunConfig, repo_id: str | None) -> list[str]:
    """The paragraphs that show how to load the agent, with this package and with RL Zoo."""
    arguments = json.dumps(repo_id or "path/to/this/folder")
    enjoy = ["python", "-m", "rl_zoo3.enjoy", "--algo", config.algo, "--env", config.env.id, "-f", "path/to/this/folder"]
    if packages := packages_needed(config):
        arguments += f", gym_packages={json.dumps(packages)}"
        enjoy += ["--gym-packages", *packages]
    return [
        "```python\nfrom sb3_quantum import evaluate, load_agent\n\n"
        f"model = load_agent({arguments})  # with its env; no pickle is run\n"
        "print(evaluate(model).mean)\n```",
        "RL Zoo opens a download of this folder, through the pickled zip:",
        f"```sh\n{shlex.join(enjoy)}\n```",
    ]
