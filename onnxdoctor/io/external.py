"""External data. A model may refer only to files in its own folder."""

import ntpath
import os
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io.detect_format import HEAD_SIZE, reject_lfs_pointer
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.store import OnDisk
from onnxdoctor.io.tensors import compute_byte_size

_KEEP_TOGETHER = "save the model again with its external data in the same folder"


class ExternalData:
    """The data files of one model. `drafts` holds, by location, those that are not yet in place."""

    def __init__(
        self,
        model_path: Path | None,
        original_names: dict[bytes, bytes],
        drafts: dict[str, Path] | None = None,
    ) -> None:
        self._drafts = drafts or {}
        self._model_path = model_path
        self._original_names = original_names
        self.files: dict[str, DiskFile] = {}

    def find(self, tensor: TensorProto) -> tuple[OnDisk, bool]:
        """The data, and whether TensorRT reads past it: with no length, it reads to the end."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if not location or "\0" in location:
            raise UnreadableModel(
                f"tensor {tensor.name!r} has external data but names no file; {_KEEP_TOGETHER}"
            )
        if location not in self.files:
            self.files[location] = self._open(location)
        file = self.files[location]

        offset = _parse_number(tensor, entries, "offset")
        stated = _parse_number(tensor, entries, "length")
        length = stated or compute_byte_size(tensor)
        if length is None:
            length = max(file.size - offset, 0)
        if offset + length > file.size:
            raise UnreadableModel(
                f"the external data file {location!r} is too short: tensor {tensor.name!r} ends "
                f"at byte {offset + length:,} of {file.size:,}; download or export it again"
            )
        return OnDisk(file, offset, length), not stated and offset + length < file.size

    def _open(self, location: str) -> DiskFile:
        subject = f"the external data file {location!r}"
        if self._model_path is None:
            raise UnreadableModel(
                f"the model in memory needs {subject}, but has no folder to find it in; "
                "pass the model's path, or load it with its external data"
            )
        # Read as a Windows path on every system: it knows both separators, and drives.
        if PureWindowsPath(location).anchor:
            raise UnreadableModel(f"{subject} must not be an absolute path; {_KEEP_TOGETHER}")
        if ntpath.normpath(location).split("\\")[0] == "..":
            raise UnreadableModel(f"{subject} is outside the model's folder; {_KEEP_TOGETHER}")
        original = self._original_names.get(location.encode())
        try:
            path = self._model_path.parent / (os.fsdecode(original) if original else location)
            path = self._drafts.get(location, path)
            target = Path(os.path.realpath(path))
            if not any(map(target.is_relative_to, _list_permitted_folders(self._model_path))):
                raise UnreadableModel(
                    f"{subject} links to a file outside the model's folder, which is not allowed; "
                    "put the file itself beside the model"
                )
            file = DiskFile(path)
        except (FileNotFoundError, NotADirectoryError):
            raise UnreadableModel(
                f"{subject} is missing: it holds the model's weights, and belongs in "
                f"{str(self._model_path.absolute().parent)!r}; copy or download it too"
            ) from None
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "its name is not valid on this system")
            raise UnreadableModel(f"{subject} cannot be read: {reason}") from None
        if not path.is_file():
            raise UnreadableModel(f"{subject} is not a regular file; {_KEEP_TOGETHER}")
        reject_lfs_pointer(subject, file.read(0, HEAD_SIZE))
        return file


def _parse_number(tensor: TensorProto, entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "").strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise UnreadableModel(
            f"the external data of tensor {tensor.name!r} has the {key} {text[:30]!r}, "
            "which is not a number of bytes; export the model again"
        )
    return int(text)


def _list_permitted_folders(model_path: Path) -> list[Path]:
    """Where links may lead. An archive can hold a link to any file on the user's machine.

    Where the model is itself a link into a store (a model hub's cache, DVC, git-annex), its data
    may lie in the same store: under the folder that holds both the link and its target.
    """
    folder, store = model_path.parent.resolve(), model_path.resolve().parent
    shared = next((p for p in (store, *store.parents) if folder.is_relative_to(p)), None)
    # Hugging Face keeps large files in a store that all repositories in the cache share.
    snapshots = [parent for parent in folder.parents if parent.name == "snapshots"]
    hub_stores = [root / "blobs" for parent in snapshots for root in parent.parents[:2]]
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (Path.home can raise)
    if shared is None or shared == shared.parent or home.is_relative_to(shared):
        return [folder, store, *hub_stores]
    return [shared, *hub_stores]
