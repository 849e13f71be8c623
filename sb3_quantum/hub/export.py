"""Export an agent as a folder that is a whole Hub repo, and push that."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import yaml
from huggingface_hub import HfApi, errors
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.evaluation.gif import write_gif
from sb3_quantum.evaluation.recipe import PROTOCOLS
from sb3_quantum.evaluation.scores import Evaluation, evaluate
from sb3_quantum.hub import card
from sb3_quantum.hub.files import DESCRIPTION, WEIGHTS, read_agent, write_agent
from sb3_quantum.hub.load import HUB_ID
from sb3_quantum.hub.spec import AgentSpec
from sb3_quantum.settings.layout import mirror_for_enjoy, write_zoo_config, zoo_name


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
    """Write ``model``, which must hold its env, to a new folder. The scores are those of the exported copy.

    :param episodes: for each protocol; 0 for no scores and no replay.
    :param repo_id: the name for the card's usage example.
    :param logs: monitor files to include.
    :param bare: only the two files that ``load_agent`` reads, without the card and RL Zoo's layout.
    """
    folder, episodes = Path(folder), checks.whole("episodes", episodes, minimum=0)
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty, and nothing in it will be overwritten. Choose a new folder.")
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".export") as scratch:
        draft = Path(scratch) / "agent"
        write_agent(model, draft)
        agent, evaluations = read_agent(draft, device="cpu"), []
        spec = AgentSpec.of(agent)
        protocols: list[str | None] = [None] if spec.env.preprocessing == "none" else list(PROTOCOLS)
        for number, protocol in enumerate(protocols if episodes else []):
            report = progress and partial(_report, progress, number * episodes, len(protocols) * episodes)
            evaluations.append(evaluate(agent, episodes, protocol=protocol, progress=report))
        write_agent(agent, draft, evaluations)
        if not bare:
            if episodes and spec.env.preprocessing != "none":
                write_gif(agent, draft / card.REPLAY)
            _write_zoo_layout(agent, spec, draft, logs)
            card.write_card(agent, spec, evaluations, draft, repo_id)
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    return evaluations


def _report(progress: Callable[[int, int, str], None], before: int, total: int, done: int) -> None:
    progress(before + done, total, "")


def _write_zoo_layout(agent: BaseAlgorithm, spec: AgentSpec, folder: Path, logs: Sequence[Path]) -> None:
    """The flat files of Zoo's Hub repos, and the same again where ``rl_zoo3.enjoy -f folder`` looks."""
    name = zoo_name(spec.env.id)
    agent.save(model_file := folder / f"{spec.algo}-{name}.zip")
    write_zoo_config(folder, spec.zoo_config(), spec.algo, spec.env.id, None)
    (folder / "env_kwargs.yml").write_text(yaml.safe_dump(spec.env.kwargs))
    with zipfile.ZipFile(folder / "train_eval_metrics.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for log in logs:
            archive.write(log, log.name)
    configs = {f"{name}/{file}": folder / file for file in ("config.yml", "args.yml")}
    mirror_for_enjoy(folder, spec.algo, {f"{name}.zip": model_file, **configs})


def push_folder(folder: Path, repo_id: str, *, private: bool = True) -> str:
    """Upload an exported folder in one commit, and return the repo's address. An existing repo keeps its visibility."""
    require_repo_id(repo_id)
    if not (folder / DESCRIPTION).exists():
        raise ValueError(f"{folder} is not an exported agent: it has no {DESCRIPTION}")
    spec = AgentSpec.of(read_agent(folder, device="cpu"))
    ours = [DESCRIPTION, WEIGHTS, *card.FILES, "*config.yml", "*args.yml", f"{spec.algo}*.zip", "train_eval_metrics.zip"]
    api = HfApi()
    try:
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        api.upload_folder(
            repo_id=repo_id, folder_path=folder, allow_patterns=ours, commit_message="Upload an sb3-quantum agent"
        )
    except errors.HfHubHTTPError as error:
        raise ConnectionError(
            f"The Hub refused {repo_id}. Have you run `hf auth login`, with a write token? {error}"
        ) from error
    except Exception as error:  # the client's transport errors have no common base that it exports
        raise ConnectionError(f"Cannot upload to the Hugging Face Hub ({type(error).__name__}: {error})") from error
    return str(url)


def require_repo_id(repo_id: str) -> None:
    if not HUB_ID.fullmatch(repo_id):
        raise ValueError(f"{repo_id!r} is not a Hub id of the form user/name")
