"""The options of ``QuantumDQN`` that SB3's ``DQN`` lacks, and the checks on all of the learner's numbers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from stable_baselines3 import DQN
from torch.nn import functional

from sb3_quantum import checks, limits

LOSSES = {"mse": functional.mse_loss, "huber": functional.smooth_l1_loss}
STOCK_EXPLORATION_FRACTION = 0.1
STOCK_NUMBERS = (  # DQN's arguments that it keeps as attributes, unchecked
    *("buffer_size", "batch_size", "target_update_interval", "n_steps", "learning_starts", "gradient_steps"),
    *("gamma", "tau", "exploration_initial_eps", "exploration_final_eps", "max_grad_norm"),
)


@dataclass(frozen=True)
class LearnerOptions:
    """The options of ``QuantumDQN`` that SB3's ``DQN`` lacks.

    The defaults are the thesis's. A model keeps each option as an attribute, which is how SB3 saves it.

    :param loss: ``"mse"``, or SB3's ``"huber"``.
    :param exploration_steps: the steps over which epsilon falls; ``None`` for SB3's ``exploration_fraction``.
    :param double_q: choose the next action with the online network (van Hasselt et al., 2016).
    :param munchausen: the scale of Munchausen targets (Vieillard et al., 2020), usually 0.9; 0 is none. They lower the
        values of actions that are not the best, so that noise changes the choice less often. Q is then no longer a return.
        Unlike the paper, which asks the target network, this takes the action's log-probability from the online network.
    :param priority_exponent: replay stacked frames in proportion to their error to this power; 0 is uniform.
    :param round_returns: end each return with its round (a life, or a point in Pong), though the game goes on.
    :param return_floor: raise each target to the return that really followed, if that is higher (He et al., 2017).
        That would take luck for skill, so it is refused with sticky actions, shots or a backend.
    :param cuda_graphs: on a GPU, replay the update and the choice of actions as CUDA graphs.
    :raises ValueError: if ``munchausen`` is combined with ``double_q`` or ``return_floor``.
    """

    loss: str = "mse"
    exploration_steps: int | None = 250_000
    double_q: bool = False
    munchausen: float = 0.0
    priority_exponent: float = 0.0
    round_returns: bool = False
    return_floor: bool = False
    cuda_graphs: bool = True

    def __post_init__(self) -> None:
        if self.munchausen and self.double_q:
            raise ValueError("double_q would be ignored with munchausen, which takes a soft maximum: set munchausen to 0")
        if self.munchausen and self.return_floor:
            raise ValueError("return_floor would undo munchausen, whose values lie below the returns: set munchausen to 0")

    @classmethod
    def of(cls, model: DQN) -> Self:
        """The options that ``model`` has now, as :meth:`checked` finds them among its attributes."""
        return cls.checked(vars(model))

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Check the options, and turn numbers that are given as text into numbers.

        :param given: a value for each option. Other keys are ignored.
        :return: the options.
        :raises ValueError: if one is not valid, or if two cannot go together.
        """
        steps = given["exploration_steps"]
        return cls(
            loss=checks.choice("loss", given["loss"], LOSSES),
            exploration_steps=None if steps is None else limits.steps("exploration_steps", steps),
            munchausen=checks.number("munchausen", given["munchausen"], maximum=1),
            priority_exponent=checks.number("priority_exponent", given["priority_exponent"], maximum=1),
            **{name: checks.flag(name, given[name]) for name in FLAGS},
        )


OPTIONS: dict[str, Any] = asdict(LearnerOptions())
FLAGS = [name for name, default in OPTIONS.items() if isinstance(default, bool)]
STOCK_OPTIONS: dict[str, Any] = {"loss": "huber", "exploration_steps": None}  # what makes the rule SB3's own


def normalize_options(model: DQN) -> None:
    """Check ``model``'s own options and those that SB3 takes on trust, and turn text such as ``1e-4`` into numbers."""
    options = LearnerOptions.of(model)
    vars(model).update(asdict(options))
    if options.exploration_steps is not None and model.exploration_fraction != STOCK_EXPLORATION_FRACTION:
        raise fraction_ignored()
    vars(model).update(limits.checked({name: getattr(model, name) for name in STOCK_NUMBERS}, limits.HYPERPARAMS))


def fraction_ignored() -> ValueError:
    return ValueError("exploration_fraction would be ignored: set exploration_steps instead, or set it to None")
