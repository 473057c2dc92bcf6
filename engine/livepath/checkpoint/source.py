"""Where a model's files come from: a folder, or the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

from livepath.errors import ModelError


@dataclass(frozen=True)
class Source:
    folder: Path
    repository: str | None = None

    def fetch(self, filename: str) -> Path:
        """The path of one file, downloaded with a progress bar if need be."""
        if self.repository is not None:
            from livepath.checkpoint import hub

            # A snapshot's folder is named after its commit.
            return hub.download(self.repository, filename, self.folder.name)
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
    from livepath.checkpoint import hub

    return Source(hub.download_small_files(model, revision), model)
