"""The model card of an exported agent."""

import json
from collections.abc import Sequence
from pathlib import Path

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum.evaluation.drawing import draw_circuit
from sb3_quantum.evaluation.scores import Evaluation
from sb3_quantum.evaluation.trace import acting_circuit, acting_network
from sb3_quantum.hub.spec import AgentSpec

CARD, REPLAY, DRAWING = FILES = ("README.md", "replay.gif", "circuit.png")
PROTOCOL_NAMES = {
    "thesis": "thesis: no no-op starts, no sticky actions",
    "strict": "strict: up to 30 no-op starts, sticky actions 0.25",
    None: "the env as trained on",
}


def write_card(
    agent: BaseAlgorithm, spec: AgentSpec, evaluations: Sequence[Evaluation], folder: Path, repo_id: str | None
) -> None:
    env_id, circuit = spec.env.id, acting_circuit(agent)
    header = {
        "library_name": "stable-baselines3",
        "pipeline_tag": "reinforcement-learning",
        "tags": [env_id, "sb3-quantum", "reinforcement-learning", *(["quantum", "qiskit"] if circuit else [])],
    }
    task = {"type": "reinforcement-learning", "name": "reinforcement-learning"}
    metrics = [
        {
            "type": "mean_reward",
            "name": f"mean_reward ({PROTOCOL_NAMES[e.protocol]})",
            "value": f"{e.mean:.2f} +/- {e.std:.2f}",
        }
        for e in evaluations
    ]
    results = [{"task": task, "dataset": {"name": env_id, "type": env_id}, "metrics": metrics}]
    index = {"model-index": [{"name": spec.algo.upper(), "results": results}]} if metrics else {}
    n_weights = sum(parameter.numel() for parameter in acting_network(agent).parameters())
    parts = [
        f"---\n{yaml.safe_dump(header | index, sort_keys=False)}---",
        f"# {'Hybrid quantum-classical' if circuit else 'Classical'} {spec.algo.upper()} agent for {env_id}",
        f"`{spec.policy}` with {n_weights:,} parameters, trained for {spec.steps:,} steps with sb3-quantum.",
    ]
    if (folder / REPLAY).exists():
        parts.append(f"![The agent playing]({REPLAY})")
    if evaluations:
        rows = [
            f"| {PROTOCOL_NAMES[e.protocol]} | {len(e.scores)} | {e.epsilon:g} | {e.mean:.1f} ± {e.std:.1f} |"
            for e in evaluations
        ]
        table = "\n".join(["| Protocol | Episodes | Epsilon | Raw score, mean ± deviation |", "|---|---|---|---|", *rows])
        parts += ["## Scores", table]
    parts += [
        "## Usage",
        "```python\nfrom sb3_quantum import evaluate, load_agent\n\n"
        f"model = load_agent({json.dumps(repo_id or 'path/to/this/folder')})  # with its env; no pickle is run\n"
        "print(evaluate(model).mean)\n```",
        "RL Zoo opens a download of this folder, through the pickled zip:",
        f"```sh\npython -m rl_zoo3.enjoy --algo {spec.algo} --env {env_id} -f path/to/this/folder\n```",
    ]
    if circuit is not None:
        draw_circuit(circuit.model.circuit).savefig(folder / DRAWING, dpi=90, bbox_inches="tight")
        parts += [
            "## Circuit",
            f"It was simulated. It has {circuit.model.circuit.num_qubits} qubits.",
            f"![The circuit]({DRAWING})",
        ]
    options = {key: "see agent.json" if key == "circuit" else value for key, value in spec.policy_kwargs.items()}
    settings = json.dumps({"policy_kwargs": options, **spec.hyperparams, "env": vars(spec.env)}, indent=2)
    parts += ["## Settings", "\n".join(f"    {line}" for line in settings.splitlines())]
    (folder / CARD).write_text("\n\n".join(parts) + "\n", encoding="utf-8")
