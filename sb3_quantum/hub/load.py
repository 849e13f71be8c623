"""``load_agent``: from a name, a folder or the Hugging Face Hub to a model that is ready to play."""

import re
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks, storage
from sb3_quantum.hub import zips
from sb3_quantum.hub.files import DESCRIPTION, WEIGHTS, read_agent

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def shipped_agents() -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(storage.shipped("pretrained").glob(f"*/{DESCRIPTION}"))}


def load_agent(
    source: str | Path,
    *,
    revision: str | None = None,
    trust_pickle: bool = False,
    device: str = "auto",
    seed: int | None = None,
    render_mode: str | None = "rgb_array",
) -> BaseAlgorithm:
    """Return an SB3 model with its own env attached (``model.get_env()``).

    :param source: a shipped agent's name, an exported folder, a run's folder or a zip in it, or a Hub id (``user/name``).
    :param revision: for a Hub id, a branch, tag or commit.
    :param trust_pickle: allow SB3 zips of other policies, or from the Hub. Opening one can run any code.
    :param seed: seeds the env, and as in SB3 the global generators.
    """
    path, from_hub = locate(source, revision, trust_pickle=checks.flag("trust_pickle", trust_pickle))
    if path.name in (DESCRIPTION, WEIGHTS):
        path = path.parent
    if (path / DESCRIPTION).exists():
        return read_agent(path, device=device, seed=seed, render_mode=render_mode)
    if from_hub and not trust_pickle:
        raise ValueError(
            f"{source} on the Hub has no {DESCRIPTION}, so it is not an sb3-quantum agent. If it holds an SB3 zip, opening "
            "that runs pickle, which can run any code: if you trust its author, pass trust_pickle=True (--trust-pickle)."
        )
    read = zips.read_with_pickle if trust_pickle else zips.read_without_pickle
    return read(*zips.find_zip(path), device=device, seed=seed, render_mode=render_mode)


def locate(source: str | Path, revision: str | None = None, *, trust_pickle: bool = False) -> tuple[Path, bool]:
    """Where ``source`` is on this machine, after a download if need be, and whether it came from the Hub."""
    shipped = shipped_agents()
    name = str(source).lower().removeprefix("pretrained/")
    local = Path(source).expanduser() if Path(source).expanduser().exists() else shipped.get(name)
    if local is not None:
        if revision is not None:
            raise ValueError(f"revision would be ignored: {source} is on this machine, not on the Hub")
        return local, False
    if isinstance(source, Path) or not HUB_ID.fullmatch(source) or source.endswith(".zip"):
        raise ValueError(
            f"{str(source)!r} is no file, folder, Hub id (user/name) or shipped agent. {checks.suggest(name, shipped)}"
        )
    folder = _download(source, revision, [DESCRIPTION, WEIGHTS])
    if trust_pickle and not (folder / DESCRIPTION).exists():
        folder = _download(source, revision, ["*.zip", "*.yml", "*.pkl"])
    return folder, True


def _download(repo_id: str, revision: str | None, files: list[str]) -> Path:
    try:
        return Path(snapshot_download(repo_id, revision=revision, allow_patterns=files))
    except errors.RevisionNotFoundError as error:
        raise ValueError(f"The Hub repo {repo_id} has no revision {revision!r}") from error
    except errors.RepositoryNotFoundError as error:
        raise ValueError(
            f"{repo_id} was not found, as a folder here or as a repo on the Hub. If the repo is private, run `hf auth login`."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, errors.HfHubHTTPError) as error:
        if isinstance(error.__cause__ or error, errors.HfHubHTTPError):
            raise ConnectionError(f"The Hub did not serve {repo_id}, and it is not in the cache: {error}") from error
        raise ConnectionError(
            f"Cannot reach the Hugging Face Hub (no network, or offline mode), and {repo_id} is not in the cache: {error}"
        ) from error
