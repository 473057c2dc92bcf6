"""Downloads from the Hugging Face Hub. Its client is slow to import, so local models never import this.

Files are fetched by name, as transformers fetches them: many mirrors serve files but not the API.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as client
from huggingface_hub import errors as hub_errors
from tqdm.asyncio import tqdm_asyncio

from livepath.errors import ModelError

_WEIGHT_SUFFIXES = (".safetensors", ".gguf")


class Repository:
    """One commit of a Hub repository. If the Hub cannot be reached, it is what the cache holds of it."""

    def __init__(self, name: str, revision: str | None, token: str | bool | None) -> None:
        self.name = name
        self._token = token
        self._revision = revision
        self._commit: str | None = None  # that of the first file found
        self._is_online = self._hub_answers()

    def find(self, filename: str) -> Path | None:
        """Downloads a file, unless it is in the cache. None if the repository has no such file."""
        known = self._from_cache(filename)
        if isinstance(known, str):
            return Path(known)
        if known is not None or not self._is_online:
            return None
        with self._explaining(filename), _unless_absent():
            return self._download(filename)
        return None

    def fetch(self, filename: str) -> Path:
        """As `find`, for a file that the model cannot do without."""
        if path := self.find(filename):
            return path
        if self._is_online:
            raise ModelError(f"Model {self.name!r} has no {filename}.")
        with self._explaining(filename):
            return self._download(filename)

    def has(self, filename: str) -> bool:
        """Whether there is such a file, without downloading it."""
        known = self._from_cache(filename)
        if known is not None or not self._is_online:
            return isinstance(known, str)
        with self._explaining(filename), _unless_absent():
            self._ask_about(filename)
            return True
        return False

    def listing(self) -> list[str] | None:
        """Every file's name, or None if neither of the API's routes gives them."""
        if self._is_online:
            with suppress(Exception):
                return client.list_repo_files(self.name, revision=self._revision, token=self._token)
            with suppress(Exception):
                files = client.model_info(self.name, revision=self._revision, token=self._token).siblings
                return [file.rfilename for file in files or ()] or None
        return None

    def cached_files(self) -> list[str]:
        try:
            folder = client.snapshot_download(
                self.name, revision=self._revision, local_files_only=True, allow_patterns=[]
            )
        except (OSError, ValueError):
            return []
        return [file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file()]

    def _hub_answers(self) -> bool:
        """Asks once, because the client would retry for many seconds over each file that is not cached."""
        with self._explaining("config.json"):
            try:
                with _unless_absent():
                    self._ask_about("config.json")
            except (hub_errors.HFValidationError, hub_errors.RevisionNotFoundError):
                raise
            except Exception as error:
                if self.cached_files():
                    return False
                if (_status(error) or 0) < 429:  # otherwise the Hub is busy, and the download retries
                    raise
        return True

    def _ask_about(self, filename: str) -> None:
        url = client.hf_hub_url(self.name, filename, revision=self._revision)
        client.get_hf_file_metadata(url, token=self._token, timeout=client.constants.HF_HUB_ETAG_TIMEOUT)

    def _from_cache(self, filename: str) -> object:
        """A path, a marker that the file is known not to exist, or None if the cache cannot say."""
        if self._is_online and self._commit is None:
            return None  # the branch may have moved since it was cached
        return client.try_to_load_from_cache(self.name, filename, revision=self._commit or self._revision)

    def _download(self, filename: str) -> Path:
        bar = None if filename.lower().endswith(_WEIGHT_SUFFIXES) else _NoBar
        download = partial(client.hf_hub_download, self.name, filename, token=self._token, tqdm_class=bar)
        # By the branch's name first, since a mirror may know no commit by its hash.
        path = Path(str(download(revision=self._revision)))
        commit = path.parents[filename.count("/")].name
        self._commit = self._commit or commit
        return path if commit == self._commit else Path(str(download(revision=self._commit)))

    @contextmanager
    def _explaining(self, filename: str) -> Iterator[None]:
        missing = f"Model {self.name!r} was not found: there is no such folder"
        try:
            yield
        except hub_errors.HFValidationError as error:
            raise ModelError(f"{missing}, and it is not a Hub name such as org/model.") from error
        except hub_errors.GatedRepoError as error:
            raise ModelError(
                f"Model {self.name!r} is gated: accept its terms on the Hub, and set HF_TOKEN."
            ) from error
        except hub_errors.RepositoryNotFoundError as error:
            raise self.not_found() from error
        except hub_errors.RevisionNotFoundError as error:
            raise ModelError(f"Model {self.name!r} has no such revision (--revision).") from error
        except Exception as error:  # the HTTP client's own errors come through too, and their types vary
            reason = " ".join(str(error.__cause__ or error).split())
            raise ModelError(
                f"{missing}, and {filename} could not be downloaded from the Hub: {reason}"
            ) from error

    def not_found(self) -> ModelError:
        return ModelError(
            f"Model {self.name!r} was not found: there is no such folder or Hub repository. "
            "For a private one, set HF_TOKEN."
        )


@contextmanager
def _unless_absent() -> Iterator[None]:
    """Swallows the answer that a file does not exist. Mirrors give only a status, 403 or 404."""
    try:
        yield
    except (hub_errors.RepositoryNotFoundError, hub_errors.RevisionNotFoundError):
        raise
    except hub_errors.LocalEntryNotFoundError as error:
        if _status(error.__cause__) not in (403, 404):
            raise
    except hub_errors.HfHubHTTPError as error:
        if _status(error) not in (403, 404):
            raise


def _status(error: BaseException | None) -> int | None:
    return error.response.status_code if isinstance(error, hub_errors.HfHubHTTPError) else None


class _NoBar(tqdm_asyncio):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)
