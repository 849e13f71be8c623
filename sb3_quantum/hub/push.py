"""Upload an exported folder to the Hugging Face Hub."""

import re
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from sb3_quantum.config.names import ALGORITHMS
from sb3_quantum.hub import card
from sb3_quantum.hub.files import read_agent
from sb3_quantum.stored.sources import DESCRIPTION, HUB_ID, WEIGHTS
from sb3_quantum.stored.zips import HUB_NORMALIZER, METRICS, NORMALIZER
from sb3_quantum.zoo.folders import ARGUMENTS, CONFIG, ENV_KWARGS, zoo_name

FIXED_NAMES = (DESCRIPTION, WEIGHTS, *card.FILES, CONFIG, ARGUMENTS, ENV_KWARGS, METRICS, HUB_NORMALIZER)
# Only an export writes ALGO/ENV/config.yml, so that name tells which zips are an agent's.
MIRRORED_CONFIG = re.compile(rf"({'|'.join(ALGORITHMS)})/([^/]+)/{re.escape(CONFIG)}")


def push_folder(folder: Path, repo_id: str, *, private: bool = True) -> str:
    """Upload an exported agent in one commit. The repo is created if it does not exist.

    The files of an earlier agent are deleted, and stay in the repo's history. No other file is uploaded or deleted.

    :param folder: a folder that ``export_agent`` has written.
    :param repo_id: the Hub id, as ``user/name``.
    :param private: whether a new repo is private. An existing one keeps its visibility.
    :return: the repo's address.
    :raises ValueError: if ``folder`` is not a whole exported agent, or ``repo_id`` is no Hub id.
    :raises ConnectionError: if the Hub refuses, or cannot be reached.
    """
    require_repo_id(repo_id)
    if not (folder / DESCRIPTION).exists():
        raise ValueError(f"{folder} is not an exported agent: it has no {DESCRIPTION}")
    config = read_agent(folder).config
    names = sorted(_export_names(config.algo, zoo_name(config.env.id)))
    files: dict[str, Path | bytes] = {name: folder / name for name in names if (folder / name).is_file()}
    if card.CARD in files:
        files[card.CARD] = card.with_repo_id((folder / card.CARD).read_bytes(), repo_id)

    api = HfApi()
    try:
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        stale = _earlier_agent_files(api.list_repo_files(repo_id)) - files.keys()
        deletions = [CommitOperationDelete(name) for name in sorted(stale)]
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        api.create_commit(repo_id, [*deletions, *additions], commit_message="Upload an sb3-quantum agent")
    except errors.HfHubHTTPError as error:
        raise ConnectionError(
            f"The Hub refused {repo_id}. Have you run `hf auth login`, with a write token? {error}"
        ) from error
    except Exception as error:  # the client's transport errors have no common base that it exports
        raise ConnectionError(f"Cannot upload to the Hugging Face Hub ({type(error).__name__}: {error})") from error
    return str(url)


def _export_names(algo: str, env: str) -> set[str]:
    """All the files that an export of this algorithm and env can have. Those under ``algo`` are for Zoo's ``enjoy``."""
    mirrored = (f"{algo}/{env}/{name}" for name in (CONFIG, ARGUMENTS, NORMALIZER))
    return {*FIXED_NAMES, f"{algo}-{env}.zip", f"{algo}/{env}.zip", *mirrored}


def _earlier_agent_files(repo_files: Collection[str]) -> set[str]:
    """Those of a repo's files that a push has put there."""
    if DESCRIPTION not in repo_files:
        return set()
    names = set(FIXED_NAMES)
    for file in repo_files:
        if match := MIRRORED_CONFIG.fullmatch(file):
            algo, env = match.groups()
            names |= _export_names(algo, env)
    return names.intersection(repo_files)


def require_repo_id(repo_id: str) -> None:
    """Check a repo's name, before any work is done for it.

    :param repo_id: the name that the user gave.
    :raises ValueError: unless it has the form ``user/name``.
    """
    if not HUB_ID.fullmatch(repo_id):
        raise ValueError(f"{repo_id!r} is not a Hub id of the form user/name")
