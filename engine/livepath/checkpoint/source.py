"""Where a model's files come from: a folder, or the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, snapshot_download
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
    "model.safetensors.index.json",
]


@dataclass(frozen=True)
class Source:
    folder: Path
    repository: str | None = None

    def fetch(self, filename: str) -> Path:
        """The path of one file, downloaded with a progress bar if need be."""
        if self.repository is not None:
            with explaining(self.repository, filename):
                # A snapshot's folder is named after its commit.
                return Path(hf_hub_download(self.repository, filename, revision=self.folder.name))
        path = self.folder / filename
        if not path.is_file():
            raise ModelError(f"The weight file {path} is missing. Weights must be in safetensors format.")
        return path


def local_path(model: str) -> Path | None:
    path = Path(model).expanduser() if model.startswith("~/") else Path(model)
    try:
        return path if model and path.exists() else None
    except OSError as error:
        raise ModelError(f"Cannot open the model {model!r}: {error.strerror}") from error


def locate(model: str, revision: str | None) -> Source:
    if path := local_path(model):
        return Source(path)
    with explaining(model, "config.json"):
        folder = snapshot_download(model, revision=revision, allow_patterns=_SMALL_FILES, tqdm_class=_NoBar)
    return Source(Path(folder), model)


class _NoBar(tqdm_asyncio):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)


@contextmanager
def explaining(model: str, filename: str) -> Iterator[None]:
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
