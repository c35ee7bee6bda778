"""Finds a published model's files: in a folder, or on Hugging Face. No code of theirs is run."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nnet._support.errors import Error, import_extra, printable
from nnet._support.files import PathLike

HUB = "hf:"
CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"


def is_on_hub(name: PathLike) -> bool:
    return os.fspath(name).startswith(HUB)


def is_published(name: PathLike) -> bool:
    return is_on_hub(name) or os.path.isfile(Path(name, CONFIG))  # noqa: PTH113 (never raises)


@dataclass
class Repository:
    """`name` is a folder, or hf:OWNER/NAME with perhaps @REVISION."""

    name: str
    _commit: str | None = None  # of the first file, so that the others match it

    def file(self, file: str) -> Path | None:
        """The file's path, or None if the model has no such file."""
        if is_on_hub(self.name):
            return self._downloaded(file)
        return path if (path := Path(self.name, file)).is_file() else None

    def needed_file(self, file: str) -> Path:
        if path := self.file(file):
            return path
        fix = "; nnet reads no pickles, so save it as one safetensors file" * (file == WEIGHTS)
        raise Error(f"it has no {file}{fix}")

    def _downloaded(self, file: str) -> Path | None:
        """A copy in the cache goes first, so that a run needs no network and cannot change."""
        hub = import_extra("huggingface_hub", "hub", "a model from Hugging Face")
        errors = import_extra("huggingface_hub.errors", "hub", "a model from Hugging Face")
        repository, _, revision = self.name.removeprefix(HUB).partition("@")
        wanted = {
            "repo_id": repository,
            "filename": file,
            "revision": self._commit or revision or None,
        }
        found: object = None
        with suppress(ValueError):  # a name that cannot be one is reported below
            if (found := hub.try_to_load_from_cache(**wanted)) and not isinstance(found, str):
                return None  # the cache knows that there is no such file
        try:
            path = Path(str(found or hub.hf_hub_download(**wanted)))
        except errors.LocalEntryNotFoundError as error:
            raise Error(
                f"its {file} is not in the cache, and Hugging Face cannot be reached or does not "
                "give it; check the name and the connection, or give a folder with its files"
            ) from error
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # its HTTP library's errors have no common base
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise Error(f"cannot download it: {printable(reason)}") from error
        self._commit = path.parent.name
        return path
