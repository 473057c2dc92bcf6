"""Downloads from the Hugging Face Hub. Its client is slow to import, so local models never import this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
from tqdm.asyncio import tqdm_asyncio

from livepath.errors import ModelError

# Everything but the weights, so that an unsupported model is refused before they are downloaded.
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors.index.json",
]
_OTHER_TOKENIZER_FILES = ["vocab.json", "merges.txt", "tekken.json"]


def download_small_files(repository: str, revision: str | None) -> Path:
    with _explaining(repository, "config.json"):
        fetch = partial(snapshot_download, repository, tqdm_class=_NoBar)
        folder = Path(str(fetch(revision=revision, allow_patterns=_SMALL_FILES)))
        if not (folder / "tokenizer.json").exists() and any(folder.glob("*config.json")):
            fetch(revision=folder.name, allow_patterns=_OTHER_TOKENIZER_FILES)
        return folder


def download(repository: str, filename: str, revision: str | None) -> Path:
    """With a progress bar, unless it is in the cache."""
    with _explaining(repository, filename):
        return Path(hf_hub_download(repository, filename, revision=revision))


def download_folders(repository: str, index: str, folders: Sequence[str], revision: str | None) -> Path:
    """A pipeline's parts. A repository without the `index` file is refused before they are fetched."""
    snapshot = download(repository, index, revision).parent
    patterns = [f"{folder}/*.{suffix}" for folder in folders for suffix in ("json", "txt", "safetensors")]
    with _explaining(repository, "its folders"):
        return Path(str(snapshot_download(repository, revision=snapshot.name, allow_patterns=patterns)))


def list_files(repository: str, revision: str | None) -> list[str]:
    """Those in the cache, if the Hub cannot be reached."""
    with _explaining(repository, "its list of files"):
        try:
            return list_repo_files(repository, revision=revision)
        except Exception as unreachable:
            try:
                cached = snapshot_download(
                    repository, revision=revision, local_files_only=True, allow_patterns=[]
                )
            except Exception:
                raise unreachable from None
    return [file.relative_to(cached).as_posix() for file in Path(cached).rglob("*")]


class _NoBar(tqdm_asyncio):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)


@contextmanager
def _explaining(model: str, filename: str) -> Iterator[None]:
    missing = f"Model {model!r} was not found: there is no such folder"
    try:
        yield
    except hub_errors.HFValidationError as error:
        raise ModelError(f"{missing}, and it is not a Hub name such as org/model.") from error
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"Model {model!r} is gated: accept its terms on the Hub, and set HF_TOKEN."
        ) from error
    except hub_errors.RepositoryNotFoundError as error:
        raise ModelError(f"{missing} or Hub repository. For a private one, set HF_TOKEN.") from error
    except hub_errors.RevisionNotFoundError as error:
        raise ModelError(f"Model {model!r} has no such revision (--revision).") from error
    except hub_errors.RemoteEntryNotFoundError as error:
        raise ModelError(
            f"Model {model!r} has no {filename}. Weights must be in safetensors format."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through too, and its type varies
        reason = " ".join(str(error.__cause__ or error).split())
        raise ModelError(
            f"{missing}, and {filename} could not be downloaded from the Hub: {reason}"
        ) from error
