"""Measure a circuit: with random parameters, on the states that an agent visits, and after transpiling.

Every measure uses the ideal simulator on the CPU in float32, whatever the layer's backend, device and precision.
No measure changes the layer, the model or a global random generator.
"""

from sb3_quantum.analysis.agent import visited_latents
from sb3_quantum.analysis.cost import CircuitCost, circuit_cost
from sb3_quantum.analysis.diagnostics import Diagnostics, diagnose
from sb3_quantum.analysis.fidelities import expressibility
from sb3_quantum.analysis.fisher import effective_dimension
from sb3_quantum.analysis.fourier import Spectrum, fourier_spectrum
from sb3_quantum.analysis.gradients import gradient_variance
from sb3_quantum.analysis.meyer_wallach import entanglement, entangling_capability

__all__ = [
    "CircuitCost",
    "Diagnostics",
    "Spectrum",
    "circuit_cost",
    "diagnose",
    "effective_dimension",
    "entanglement",
    "entangling_capability",
    "expressibility",
    "fourier_spectrum",
    "gradient_variance",
    "visited_latents",
]
