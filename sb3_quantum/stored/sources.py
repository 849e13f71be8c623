"""Find an agent's files, given a shipped agent's name, a path or an id on the Hugging Face Hub."""

import re
from pathlib import Path

from sb3_quantum import checks, storage

DESCRIPTION = "agent.json"
WEIGHTS = "model.safetensors"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")  # user/name


def shipped_agents() -> dict[str, Path]:
    """The folder of each agent that comes with the package, by its name."""
    descriptions = sorted(storage.shipped("pretrained").glob(f"*/{DESCRIPTION}"))
    return {file.parent.name: file.parent for file in descriptions}


def locate(source: str | Path, revision: str | None = None, *, trust_pickle: bool = False) -> Path:
    """Find an agent on this machine, and download it first if it is on the Hub.

    :param source: a path, a shipped agent's name or a Hub id. They are tried in this order.
    :param revision: for a Hub id, a branch, tag or commit.
    :param trust_pickle: allow a Hub repo that holds an SB3 zip and no exported agent.
    :return: an exported folder, a run's folder or a zip.
    :raises ValueError: if there is no such agent.
    :raises ConnectionError: if the Hub does not serve it, and it is not in the cache.
    """
    shipped = shipped_agents()
    name = str(source).lower().removeprefix("pretrained/")
    path = Path(source).expanduser()
    local = path if path.exists() else shipped.get(name)
    if local is not None:
        if revision is not None:
            raise ValueError(f"revision would be ignored: {source} is on this machine, not on the Hub")
        return local.parent if local.name in (DESCRIPTION, WEIGHTS) else local

    if isinstance(source, Path) or not HUB_ID.fullmatch(source) or source.endswith(".zip"):
        raise ValueError(
            f"{str(source)!r} is no file, folder, Hub id (user/name) or shipped agent. {checks.suggest(name, shipped)}"
        )
    # Pickles are not even downloaded unless they are needed and trusted.
    folder = _download(source, revision, [DESCRIPTION, WEIGHTS])
    if (folder / DESCRIPTION).exists():
        return folder
    if not trust_pickle:
        raise ValueError(
            f"{source} on the Hub has no {DESCRIPTION}, so it is not an sb3-quantum agent. If it holds an SB3 zip, opening "
            "that runs pickle, which can run any code: if you trust its author, pass trust_pickle=True (--trust-pickle)."
        )
    return _download(source, revision, ["*.zip", "*.yml", "*.pkl"])


def _download(repo_id: str, revision: str | None, patterns: list[str]) -> Path:
    """Download the files that match ``patterns`` into the Hub's cache, and return their folder."""
    from huggingface_hub import errors, snapshot_download  # slow to import

    try:
        return Path(snapshot_download(repo_id, revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError as error:
        raise ValueError(f"The Hub repo {repo_id} has no revision {revision!r}") from error
    except errors.RepositoryNotFoundError as error:
        raise ValueError(
            f"{repo_id} was not found, as a folder here or as a repo on the Hub. If the repo is private, run `hf auth login`."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, errors.HfHubHTTPError) as error:
        # The client also reports a server's error as a miss in the cache, with the HTTP error as its cause.
        if isinstance(error.__cause__ or error, errors.HfHubHTTPError):
            raise ConnectionError(f"The Hub did not serve {repo_id}, and it is not in the cache: {error}") from error
        raise ConnectionError(
            f"Cannot reach the Hugging Face Hub (no network, or offline mode), and {repo_id} is not in the cache: {error}"
        ) from error
