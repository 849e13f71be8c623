"""The command that measures an agent's circuit."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

from typer import Option

from sb3_quantum import storage
from sb3_quantum.cli.agents import Agent, Revision, Trust, open_agent
from sb3_quantum.cli.display import print_table
from sb3_quantum.cli.options import GymPackages

FORMAT_VERSION = 1


def inspect(
    agent: Agent,
    backend: Annotated[
        list[str] | None, Option(help="Also count the gates on this fake backend, such as fake_manila. Repeatable.")
    ] = None,
    samples: Annotated[
        int | None, Option(min=1, help="Random draws for each measure. Default: 5000, or fewer on a wide circuit.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="The most steps of the episode. Default: 3000, or fewer on a wide circuit.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Decides the draws and the episode.")] = 0,
    out: Annotated[
        Path | None, Option(help="Also write all figures, with each step's entanglement, to this JSON file.")
    ] = None,
    revision: Revision = None,
    trust_pickle: Trust = False,
    gym_packages: GymPackages = None,
) -> None:
    """Measure an agent's circuit: gradients, expressibility, entanglement, spectrum, effective dimension and gates."""
    if out is not None and out.is_dir():
        raise ValueError(f"--out must name a file, and {out} is a folder")

    from sb3_quantum.analysis import diagnose

    model = open_agent(agent, gym_packages, trust_pickle, revision)
    result = diagnose(model, backends=backend or [], samples=samples, steps=steps, seed=seed)

    print_table(["measure", "value", "note"], result.rows())
    if result.costs:
        print()
        print_table(["backend", "qubits", "depth", "two-qubit gates", "two-qubit depth"], map(astuple, result.costs))
    if (spectrum := result.spectrum) is not None:
        print(f"\nFourier amplitudes of {result.spectrum_of} in each latent, on {result.samples['spectrum']} visited states:")
        headers = ["latent", *(f"frequency {frequency:g}" for frequency in spectrum.frequencies)]
        rows = [[latent, *(f"{amplitude:.3g}" for amplitude in row)] for latent, row in enumerate(spectrum.amplitudes)]
        print_table(headers, rows)
    if out is not None:
        origin = {"format_version": FORMAT_VERSION, "agent": agent, "agent_step": model.num_timesteps}
        storage.write_json(out, {**origin, **result.to_json(), "versions": storage.versions()})


COMMANDS = (inspect,)
