"""Export an agent as a folder that is a whole Hub repo."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.config.describe import describe
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.trust import packages_needed
from sb3_quantum.evaluation.gif import write_gif
from sb3_quantum.evaluation.scores import Evaluation, default_protocols, evaluate
from sb3_quantum.hub import card
from sb3_quantum.hub.files import read_agent, write_agent
from sb3_quantum.hub.rebuild import BuildOptions, NeedsCodeError
from sb3_quantum.plain import thaw
from sb3_quantum.stored.zips import HUB_NORMALIZER, METRICS, NORMALIZER
from sb3_quantum.zoo.folders import ARGUMENTS, CONFIG, ENV_KWARGS, mirror_for_enjoy, write_zoo_config, zoo_name


def export_agent(
    model: BaseAlgorithm,
    folder: str | Path,
    *,
    episodes: int = 10,
    repo_id: str | None = None,
    logs: Sequence[Path] = (),
    bare: bool = False,
    progress: Callable[[int, int, str], None] | None = None,
) -> list[Evaluation]:
    """Write an agent to a new folder that can be uploaded to the Hugging Face Hub.

    The agent is loaded again from the written files, and the scores and the replay are those of that copy.

    :param model: a model that holds its env.
    :param folder: a folder that is empty or does not exist yet.
    :param episodes: the episodes to score under each protocol. With 0, there are no scores and no replay.
    :param repo_id: the Hub id for the model card's usage example.
    :param logs: monitor files to include.
    :param bare: write only the two files that ``load_agent`` reads, without the card and RL Zoo's files.
    :param progress: called after each episode with the number played, their total, and an empty label.
    :return: an evaluation for each protocol on Atari, and a single one elsewhere.
    :raises ValueError: if the folder is not empty, or the agent could not be built again from data. Nothing is written.
    """
    folder = Path(folder)
    episodes = checks.integer("episodes", episodes, minimum=0)
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty, and nothing in it will be overwritten. Choose a new folder.")
    config = describe(model)

    # Work on a draft beside the folder, so that a failure leaves nothing behind.
    parent = folder.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".export") as scratch:
        draft = Path(scratch) / "agent"
        write_agent(model, config, draft)
        try:
            agent = read_agent(draft).build(BuildOptions(device="cpu"), packages_needed(config))
        except NeedsCodeError as error:
            raise ValueError(f"This agent cannot be exported: {error}") from None

        evaluations = _evaluate_each_protocol(agent, config, episodes, progress) if episodes else []
        write_agent(agent, config, draft, evaluations)
        if not bare:
            if episodes and config.env.is_atari:
                write_gif(agent, draft / card.REPLAY)
            _write_zoo_layout(agent, config, draft, logs)
            card.write_card(agent, config, evaluations, draft, repo_id)
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    return evaluations


def _evaluate_each_protocol(
    agent: BaseAlgorithm, config: RunConfig, episodes: int, progress: Callable[[int, int, str], None] | None
) -> list[Evaluation]:
    protocols = default_protocols(config.env)
    evaluations: list[Evaluation] = []

    def report_progress(done: int) -> None:
        if progress is not None:
            progress(len(evaluations) * episodes + done, len(protocols) * episodes, "")

    for protocol in protocols:
        evaluations.append(evaluate(agent, episodes, protocol=protocol, progress=report_progress))
    return evaluations


def _write_zoo_layout(agent: BaseAlgorithm, config: RunConfig, folder: Path, logs: Sequence[Path]) -> None:
    """Write the files that RL Zoo reads."""
    # Zoo's Hub repos have all files at the top level.
    name = zoo_name(config.env.id)
    model_file = folder / f"{config.algo}-{name}.zip"
    agent.save(model_file)
    write_zoo_config(folder, config)
    (folder / ENV_KWARGS).write_text(yaml.safe_dump(thaw(config.env.kwargs)))
    with zipfile.ZipFile(folder / METRICS, "w", zipfile.ZIP_DEFLATED) as archive:
        for log in logs:
            archive.write(log, log.name)

    # `rl_zoo3.enjoy -f folder` looks for the same files under other names, in a folder named after the algorithm.
    mirrored = {f"{name}.zip": model_file, f"{name}/{CONFIG}": folder / CONFIG, f"{name}/{ARGUMENTS}": folder / ARGUMENTS}
    if normalizer := agent.get_vec_normalize_env():
        normalizer.save(str(folder / HUB_NORMALIZER))
        mirrored[f"{name}/{NORMALIZER}"] = folder / HUB_NORMALIZER
    mirror_for_enjoy(folder, config.algo, mirrored)
