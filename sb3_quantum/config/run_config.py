"""``RunConfig``: the complete description of one experiment, and its stored form."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sb3_quantum import checks, limits
from sb3_quantum.config.names import ALGORITHMS, TAKEOVER, hyperparameter_defaults
from sb3_quantum.config.schedules import SCHEDULED
from sb3_quantum.config.yaml_files import OBJECT_MARK, expression_as_data
from sb3_quantum.dqn.options import OPTIONS
from sb3_quantum.envs.recipe import EnvRecipe
from sb3_quantum.limits import MAX_ENVS, MAX_STACKED
from sb3_quantum.networks.circuit_json import fingerprint
from sb3_quantum.plain import Component, Frozen, Options, thaw

# The keys of a section that RL Zoo does not hand to the algorithm.
ZOO_KEYS = (
    "n_timesteps",
    "n_envs",
    "frame_stack",
    "normalize",
    "env_wrapper",
    "vec_env_wrapper",
    "callback",
    "env_kwargs",
    "monitor_kwargs",
)
MAX_COMPONENTS = 32  # wrappers or callbacks
# The checks on a stored circuit.
CIRCUIT_KEYS: limits.Table = {
    "n_qubits": checks.integer,
    "inputs": limits.list_of(limits.text),
    "weights": limits.list_of(limits.text),
    "gates": limits.list_of(limits.mapping),
}


@dataclass(frozen=True, kw_only=True)
class RunConfig(Frozen):
    """One experiment. It is made once, from a setting or from a model, and is stored with everything that it produces.

    Making a config imports nothing and runs nothing, so it is safe to read any stored one.

    :param algo: RL Zoo's name for the algorithm.
    :param env: the env with all its wrappers.
    :param policy: one of SB3's aliases, such as ``MlpPolicy``, or a dotted name.
    :param policy_kwargs: the policy's arguments, with classes by name. They are text only if they are code that has to be run.
    :param circuit: the user's own circuit in its stored form, as it was when this config was made.
    :param hyperparams: the algorithm's other arguments, as a setting writes them.
    :param learner: ``QuantumDQN``'s own options, or ``None`` to train with SB3's own class.
    :param callbacks: the setting's callbacks, apart from ``UseQuantumDQN``.
    :param n_envs: the number of envs that are stepped together.
    :param seed: the seed of everything random.
    :param steps: the length of the run. For an exported agent, it is the number of steps that it has trained for.
    :param setting: the name of the setting's file. It labels the experiment, and is ignored when configs are compared.
    :param overrides: the dotted keys that the user has changed. They too only label it: the other fields have their effect.
    """

    algo: str
    env: EnvRecipe
    policy: str
    policy_kwargs: Options | str = field(default_factory=dict)
    circuit: Options | None = None
    hyperparams: Options = field(default_factory=dict)
    learner: Options | None = None
    callbacks: tuple[Component, ...] = ()
    n_envs: int = 1
    seed: int | None = None
    steps: int = 0
    setting: str = field(default="", compare=False)
    overrides: Options = field(default_factory=dict, compare=False)

    @classmethod
    def from_section(cls, section: Options, *, algo: str, env_id: str, packages: Sequence[str] = (), **others: Any) -> Self:
        """Read one env's section of a file in RL Zoo's format.

        :param section: the section, without its ``n_timesteps``.
        :param algo: RL Zoo's name for the algorithm.
        :param env_id: the env's id.
        :param packages: the modules that register the env.
        :param others: the fields that a section does not hold, such as ``seed`` and ``steps``.
        :return: the config. ``config.validate`` checks its values.
        :raises ValueError: if a key's value has the wrong shape.
        """
        section = {key: expression_as_data(key, value) for key, value in section.items()}
        if not isinstance(section.get("policy"), str):
            raise ValueError("The setting must name its `policy`")
        policy_kwargs = section.get("policy_kwargs")
        callbacks = _components(section, "callback")
        frame_stack = section.get("frame_stack")
        env = EnvRecipe(
            env_id,
            kwargs=_mapping(section, "env_kwargs"),
            monitor_kwargs=_mapping(section, "monitor_kwargs"),
            wrappers=_components(section, "env_wrapper"),
            vec_wrappers=_components(section, "vec_env_wrapper"),
            normalize=_normalize_kwargs(section),
            frame_stack=None if frame_stack is None else checks.integer("frame_stack", frame_stack, maximum=MAX_STACKED),
            packages=tuple(packages),
        )
        return cls(
            algo=checks.choice("algorithm", algo, ALGORITHMS),
            env=env,
            policy=section["policy"],
            policy_kwargs=policy_kwargs if isinstance(policy_kwargs, str) else _mapping(section, "policy_kwargs"),
            hyperparams={key: value for key, value in section.items() if key not in (*ZOO_KEYS, "policy", "policy_kwargs")},
            learner=next((callback.kwargs for callback in callbacks if callback.name == TAKEOVER), None),
            callbacks=tuple(callback for callback in callbacks if callback.name != TAKEOVER),
            n_envs=checks.integer("n_envs", section.get("n_envs", 1), maximum=MAX_ENVS),
            **others,
        )

    def section(self) -> dict[str, Any]:
        """Return this config as a section in RL Zoo's format, which :meth:`from_section` reads back."""
        takeover = () if self.learner is None else (Component(TAKEOVER, self.learner),)
        normalize = None if self.env.normalize is None else (self.env.normalize or True)  # `true` means the default arguments
        optional = {
            "policy_kwargs": self.policy_kwargs,
            "n_envs": None if self.n_envs == 1 else self.n_envs,
            "env_kwargs": self.env.kwargs,
            "monitor_kwargs": self.env.monitor_kwargs,
            "env_wrapper": _entries(self.env.wrappers),
            "vec_env_wrapper": _entries(self.env.vec_wrappers),
            "normalize": normalize,
            "frame_stack": self.env.frame_stack,
            "callback": _entries((*takeover, *self.callbacks)),
        }
        in_use = {key: value for key, value in optional.items() if value}
        return thaw({"policy": self.policy, **in_use, **self.hyperparams})

    @classmethod
    def from_json(cls, data: Options) -> Self:
        """Read the stored form, which ``docs/formats.md`` describes.

        :param data: the result of :meth:`to_json`. In format version 1 it lacks ``gym_packages`` and ``circuit``.
        :return: the config.
        :raises ValueError: if a key is missing, or its value has the wrong shape.
        """
        for key in ("algo", "env", "setting"):
            if not isinstance(data.get(key), str):
                raise ValueError(f"{key!r} is missing, or is not text")
        for key in ("hyperparams", "overrides"):
            if not isinstance(data.get(key), Mapping):
                raise ValueError(f"{key!r} is missing, or is not a mapping")
        if "seed" not in data:
            raise ValueError("'seed' is missing")
        return cls.from_section(
            data["hyperparams"],
            algo=data["algo"],
            env_id=data["env"],
            packages=limits.list_of(limits.text)("gym_packages", data.get("gym_packages", [])),
            seed=limits.optional(limits.seed)("seed", data["seed"]),
            steps=limits.step("steps", data.get("steps")),
            setting=data["setting"],
            overrides=data["overrides"],
            circuit=_circuit(data),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which :meth:`from_json` reads back."""
        return {
            "setting": self.setting,
            "overrides": thaw(self.overrides),
            "algo": self.algo,
            "env": self.env.id,
            "gym_packages": list(self.env.packages),
            "seed": self.seed,
            "steps": self.steps,
            "hyperparams": self.section(),
            "circuit": thaw(self.circuit),
        }

    @property
    def network_is_data(self) -> bool:
        """Whether ``policy_kwargs`` is plain data: neither Python code, nor holding objects that RL Zoo has pickled."""
        if not isinstance(self.policy_kwargs, Mapping):
            return False
        # Reading RL Zoo's files has replaced each object with text that begins with OBJECT_MARK.
        return f'"{OBJECT_MARK}' not in json.dumps(thaw(self.policy_kwargs), default=str)

    @property
    def depends_on_length(self) -> bool:
        """Whether ``steps`` may change what happens before the end, through a schedule or a callback of the user's."""
        has_schedule = any(isinstance(self.hyperparams.get(key), str) for key in SCHEDULED)
        if self.callbacks or has_schedule:
            return True
        # Epsilon decays over a fraction of the run, unless `exploration_steps` fixes its duration.
        if self.learner is not None:
            return {**OPTIONS, **self.learner}["exploration_steps"] is None
        return "exploration_fraction" in hyperparameter_defaults(self.algo)

    def identity(self) -> dict[str, Any]:
        """Return all that defines the experiment, apart from its seed and its length. The keys appear in error messages."""
        return {"algo": self.algo, "env": self.env.id, "the circuit's digest": fingerprint(self.circuit), **self.section()}

    def changes_from(self, earlier: "RunConfig") -> list[str]:
        """Compare this config with another, ignoring their lengths.

        :param earlier: the other config.
        :return: one phrase for each difference, such as ``gamma was 0.99, and is now 0.9``.
        """
        old = earlier.identity() | {"seed": earlier.seed}
        new = self.identity() | {"seed": self.seed}
        return list(_differences(old, new))


def _differences(old: object, new: object, key: str = "") -> Iterator[str]:
    """Walk two nested dicts, and describe each dotted key at which they differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r}, and is now {new!r}"


def _mapping(section: Options, key: str) -> Options:
    """Return the mapping under ``key``, which is empty if the key is missing or null."""
    return limits.optional(limits.mapping)(key, section.get(key)) or {}


def _circuit(data: Options) -> Options | None:
    """Return the stored circuit, checked as far as comparing two needs. Its gates are checked when it is built."""
    circuit = _mapping(data, "circuit")
    if not circuit:
        return None
    required = dict.fromkeys(CIRCUIT_KEYS)  # a missing key is checked as None, and so is refused
    return limits.checked(required | dict(circuit), CIRCUIT_KEYS, "circuit.")


def _normalize_kwargs(section: Options) -> Options | None:
    """Return the arguments of ``VecNormalize``, or ``None`` for none. As in RL Zoo, it takes the algorithm's ``gamma``."""
    if section.get("normalize") in (None, False):
        return None
    kwargs = {} if section["normalize"] is True else _mapping(section, "normalize")
    return {**kwargs, "gamma": section["gamma"]} if "gamma" in section else kwargs


def _components(section: Options, key: str) -> tuple[Component, ...]:
    """Read the wrappers or callbacks under ``key``: one entry or a list, each a name or ``{name: arguments}``."""
    entries = section.get(key) or []
    if not isinstance(entries, list | tuple):
        entries = [entries]
    if len(entries) > MAX_COMPONENTS:
        raise ValueError(f"{key} can have at most {MAX_COMPONENTS} entries, not {len(entries):,}")
    components = []
    for entry in entries:
        if isinstance(entry, str):
            components.append(Component(entry))
        elif isinstance(entry, Mapping) and len(entry) == 1:
            ((name, kwargs),) = entry.items()
            kwargs = limits.optional(limits.mapping)(f"{key}.{name}", kwargs)
            components.append(Component(str(name), kwargs or {}))
        else:
            raise ValueError(f"An entry of {key} must be a name, or a name with its arguments, not {entry!r:.80}")
    return tuple(components)


def _entries(components: Sequence[Component]) -> list[str | Options]:
    """Write wrappers or callbacks as :func:`_components` reads them."""
    return [{each.name: each.kwargs} if each.kwargs else each.name for each in components]
