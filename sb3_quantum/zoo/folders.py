"""Read the folders that RL Zoo has written, and write the files that its scripts read.

RL Zoo's ``-i MODEL`` continues training from a saved model, in a new folder. Such a run is called continued here.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from sb3_quantum import checks, storage
from sb3_quantum.config import names
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.yaml_files import OBJECT_MARK, SavedFileLoader, read_yaml
from sb3_quantum.networks.own_circuit import stored_circuit
from sb3_quantum.plain import Options, thaw
from sb3_quantum.stored.pickles import Inert
from sb3_quantum.stored.zips import ModelZip, latest_model

CONFIG = "config.yml"
ARGUMENTS = "args.yml"
ENV_KWARGS = "env_kwargs.yml"
# The keys that SB3's algorithms add to the `policy_kwargs` that they are given.
ADDED_BY_ALGORITHMS = ("optimizer_class", "optimizer_kwargs", "use_sde", "n_critics")


def zoo_name(env_id: str) -> str:
    """Return an env's id as RL Zoo writes it in file names."""
    return env_id.replace("/", "-")


@dataclass(frozen=True)
class ZooFolder:
    """A run of ``rl_zoo3.train``, or one of RL Zoo's repos on the Hub.

    :param path: the folder, which holds the models.
    :param configs: the folder that holds ``config.yml`` and ``args.yml``: a subfolder in a run, and ``path`` itself in a repo.
    :param config: the experiment, as it was really trained.
    :param continues: the model that ``-i`` started from, as the user named it, or ``None``.
    """

    path: Path
    configs: Path
    config: RunConfig
    continues: Path | None

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a folder. Nothing that its files name is imported.

        :param path: any folder.
        :return: what it holds, or ``None`` if it is not one of RL Zoo's.
        :raises ValueError: if a file is damaged.
        """
        candidates = (path / CONFIG, *path.glob(f"*/{CONFIG}"))
        found = [file.parent for file in candidates if file.with_name(ARGUMENTS).exists() and file.exists()]
        if len(found) != 1:
            return None
        (configs,) = found
        section = read_yaml(configs / CONFIG, SavedFileLoader)
        arguments = read_yaml(configs / ARGUMENTS, SavedFileLoader)
        try:
            config = _config(section, arguments)
        except (ValueError, TypeError, KeyError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{configs / CONFIG} or {ARGUMENTS} beside it is damaged: {reason}") from error
        continues = Path(arguments["trained_agent"]) if arguments.get("trained_agent") else None
        folder = cls(path, configs, config, continues)
        return replace(folder, config=folder._as_trained())

    def final_model(self) -> ModelZip | None:
        """Return the model that RL Zoo saved at the end of the run, or ``None`` if there is none yet."""
        final = self.path / f"{zoo_name(self.config.env.id)}.zip"
        return ModelZip(final) if final.exists() else None

    def continued_folder(self) -> Path | None:
        """Return the folder of the model that this run started from, or ``None`` if there is none or it is gone."""
        if self.continues is None:
            return None
        # Look beside this run first, since the two may have been moved together.
        original = self.continues.parent
        for folder in (self.path.parent / original.name, original):
            if (folder / self.continues.name).exists():
                return folder
        return None

    def _as_trained(self) -> RunConfig:
        """Complete the config with what only a saved model knows: the user's circuit, and after ``-i`` the whole network."""
        config = self.config
        if self.continues is None and "circuit" not in str(config.policy_kwargs):
            return config

        # Until a continued run has saved a model, the one that it started from has the same network.
        file = latest_model(self.path)
        if file is None and self.continues is not None and (earlier := self.continued_folder()):
            file = earlier / self.continues.name
        if file is None:
            return config if self.continues is None else _with_network(config, config.policy, "as in the loaded model")

        model = ModelZip(file)
        if self.continues is not None:
            config = _as_continued(config, model)
        return replace(config, circuit=stored_circuit(model.tensors()))


def asked_for_device(path: Path) -> str | None:
    """Return the ``--device`` that the RL Zoo run in ``path`` was given, or ``None`` if ``path`` holds no such run."""
    file = next(path.glob(f"*/{ARGUMENTS}"), None)
    return None if file is None else read_yaml(file, SavedFileLoader).get("device")


def _config(section: dict[str, Any], arguments: Options) -> RunConfig:
    """Combine ``config.yml``, the setting's section, with ``args.yml``, the command line."""
    overrides = arguments.get("hyperparams") or {}
    if env_kwargs := arguments.get("env_kwargs"):
        overrides = overrides | {f"env_kwargs.{key}": value for key, value in env_kwargs.items()}
        section = section | {"env_kwargs": env_kwargs}
    # Without -n, the argument is -1.
    steps = arguments["n_timesteps"] if arguments.get("n_timesteps", 0) > 0 else section["n_timesteps"]
    return RunConfig.from_section(
        section,
        algo=arguments["algo"],
        env_id=str(arguments["env"]),
        packages=arguments.get("gym_packages") or (),
        seed=arguments.get("seed"),
        steps=checks.integer("n_timesteps", steps, minimum=0),
        setting=Path(arguments.get("conf_file") or arguments["algo"]).stem,
        overrides=overrides,
    )


def _as_continued(config: RunConfig, model: ModelZip) -> RunConfig:
    """Correct the config of a continued run from its model."""
    # The loaded model keeps each hyperparameter that the file leaves out.
    inherited: dict[str, float] = {}
    for key, default in names.hyperparameter_defaults(config.algo).items():
        value = model.attribute(key)
        is_number = isinstance(value, int | float) and isinstance(default, int | float | None)
        if key not in config.hyperparams and is_number and value != default:
            inherited[key] = value
    config = replace(config, hyperparams={**config.hyperparams, **inherited})

    # It also keeps its network, whatever the file says.
    policy_class = model.attribute("policy_class")
    policy = names.policy_name(config.algo, getattr(policy_class, "name", ""))
    return _with_network(config, policy, _as_data(model.attribute("policy_kwargs")))


def _with_network(config: RunConfig, policy: str, policy_kwargs: Options | str) -> RunConfig:
    """Give the config the network that was really trained. Where that differs from the file's, the run's label says so."""
    overrides = dict(config.overrides)
    if policy != config.policy:
        overrides["policy"] = policy
    asked = thaw(config.policy_kwargs)
    if isinstance(asked, dict) and isinstance(policy_kwargs, dict):
        asked = {key: policy_kwargs[key] for key in ADDED_BY_ALGORITHMS if key in policy_kwargs} | asked
    if policy_kwargs != asked:
        overrides["policy_kwargs"] = policy_kwargs
    return replace(config, policy=policy, policy_kwargs=policy_kwargs, overrides=overrides)


def _as_data(value: Any) -> Any:
    """Turn a value from a saved model into plain data. A class becomes its name, and any other object its marked name."""
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_data, value))
    if isinstance(value, type) and issubclass(value, Inert):
        known = names.known_class(value.name)
        return value.name if known is None else names.class_name(known)
    return OBJECT_MARK + value.name if isinstance(value, Inert) else value


def write_zoo_config(folder: Path, config: RunConfig) -> None:
    """Write the ``config.yml`` and ``args.yml`` from which RL Zoo's scripts rebuild the env.

    :param folder: where the two files go.
    :param config: the experiment.
    """
    arguments = {
        "algo": config.algo,
        "env": config.env.id,
        "seed": config.seed,
        "env_kwargs": thaw(config.env.kwargs) or None,
        "gym_packages": list(config.env.packages),
    }
    section = config.section() | {"n_timesteps": config.steps}
    for name, data in ((CONFIG, section), (ARGUMENTS, arguments)):
        with storage.replacing(folder / name) as file:
            yaml.safe_dump(data, file, encoding="utf-8")


def mirror_for_enjoy(folder: Path, algo: str, files: Mapping[str, Path]) -> None:
    """Copy files to ``folder/ALGO``, where ``rl_zoo3.enjoy -f folder`` looks for them.

    :param folder: the folder of a run or of an export.
    :param algo: RL Zoo's name for the algorithm.
    :param files: the file to copy for each relative name.
    """
    for name, source in files.items():
        with source.open("rb") as original, storage.replacing(folder / algo / name) as file:
            shutil.copyfileobj(original, file)
