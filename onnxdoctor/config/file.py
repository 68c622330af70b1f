"""The config file: `onnxdoctor.toml`, or `[tool.onnxdoctor]` in `pyproject.toml`.

Teams keep these files for years. A key, once released, keeps its name and meaning.
"""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxdoctor.core.plugins import is_library
from onnxdoctor.errors import UsageError
from onnxdoctor.text import decode_text, listed, suggestion

FILE_NAMES = (".onnxdoctor.toml", "onnxdoctor.toml", "pyproject.toml")
SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Settings:
    """What the config says of one model, in the words that the flags take."""

    target: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    severity: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False
    plugins: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    min_shapes: tuple[str, ...] = ()
    opt_shapes: tuple[str, ...] = ()
    max_shapes: tuple[str, ...] = ()
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    general: Settings = Settings()
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by glob
    exclude: tuple[str, ...] = ()

    def for_model(self, model: Path | None) -> Settings:
        """Later tables override earlier ones, but add to their ignores, severities and plugins."""
        settings = self.general
        for glob, table in self.models.items():
            if model and self._matches(glob, model):
                added = {
                    "ignore": settings.ignore + table.get("ignore", ()),
                    "plugins": settings.plugins + table.get("plugins", ()),
                    "severity": {**settings.severity, **table.get("severity", {})},
                }
                settings = replace(settings, **{**table, **added})
        return settings

    def excludes(self, model: Path) -> bool:
        return any(self._matches(glob, model) for glob in self.exclude)

    def _matches(self, glob: str, model: Path) -> bool:
        assert self.path
        model = _absolute(model)
        inside = model.is_relative_to(self.path.parent)
        name = model.relative_to(self.path.parent).as_posix() if inside else model.name
        return bool(_glob_pattern(glob).fullmatch(name))


class ConfigFinder:
    """Gives each model the nearest config above it, else the one above the current folder."""

    def __init__(self, chosen: str | os.PathLike[str] | None = None) -> None:
        self._chosen = None if chosen is None else load(Path(chosen))
        self._by_folder: dict[Path, Config | None] = {}

    def config_of(self, model: Path | None) -> Config:
        if self._chosen:
            return self._chosen
        nearest = self._nearest(_absolute(model).parent) if model else None
        return nearest or self._nearest(Path.cwd()) or Config()

    def may_load_libraries(self, config: Config) -> bool:
        """A config that merely came with a downloaded model must not make us run its code."""
        here = Path.cwd().resolve()
        folder = config.path.parent.resolve() if config.path else here
        return config is self._chosen or here.is_relative_to(folder)

    def _nearest(self, folder: Path) -> Config | None:
        if folder not in self._by_folder:
            paths = (folder / name for name in FILE_NAMES)
            own = next((load(path) for path in paths if _holds_config(path)), None)
            top = folder.parent == folder
            self._by_folder[folder] = own or (None if top else self._nearest(folder.parent))
        return self._by_folder[folder]


def load(path: Path) -> Config:
    shown, path = path, _absolute(path)
    try:
        table = tomllib.loads(decode_text(path.read_bytes(), "strict"))
        if path.name == "pyproject.toml" or "tool" in table:
            tools = table.get("tool")
            table = tools.get("onnxdoctor", {}) if isinstance(tools, dict) else {}
        return _config(_table("tool.onnxdoctor", table), path)
    except OSError as error:
        raise UsageError(f"{shown}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{shown} is not valid TOML: {error}.") from None
    except UsageError as error:
        raise UsageError(f"{shown}: {error}") from None


def _holds_config(path: Path) -> bool:
    try:
        if path.name != "pyproject.toml":
            return path.is_file()
        text = decode_text(path.read_bytes(), "strict")
        if "onnxdoctor" not in text:  # another project's file is not ours to find fault with
            return False
        return "onnxdoctor" in tomllib.loads(text).get("tool", {})
    except tomllib.TOMLDecodeError:
        return "tool.onnxdoctor" in text
    except (OSError, UnicodeError):
        return False


def _absolute(path: Path) -> Path:
    # Not `resolve`: a model that is a link into a cache belongs to the project that holds the link.
    return Path(os.path.normpath(path.absolute()))


def _config(table: dict[str, Any], path: Path) -> Config:
    exclude = _words("exclude", table.pop("exclude", []))
    by_glob = _table("models", table.pop("models", {}))
    general = Settings(**_settings(table, path.parent, also_known=("exclude", "models")))
    models = {}
    for glob, entry in by_glob.items():
        if isinstance(entry, dict) and isinstance(entry.get("onnx"), dict):
            raise UsageError(f'Put the name in quotes: [models."{glob}.onnx"].')
        models[glob] = _settings(_table(f'models."{glob}"', entry), path.parent)
    return Config(path, general, models, exclude)


def _settings(
    table: Mapping[str, Any], folder: Path, also_known: tuple[str, ...] = ()
) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in table.items():
        if key not in _READERS:
            known = [*_READERS, *also_known]
            hint = suggestion(key, known) or f" The keys are {listed(known, most=len(known))}."
            raise UsageError(f"Unknown key {key!r}.{hint}")
        settings[key.replace("-", "_")] = _READERS[key](key, value)
    if "plugins" in settings:
        plugins = settings["plugins"]
        settings["plugins"] = tuple(str(folder / p) if is_library(p) else p for p in plugins)
    return settings


def _table(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{key} must be a table, not {value!r}.")
    return dict(value)


def _words(key: str, value: object) -> tuple[str, ...]:
    words: list[Any] = value if isinstance(value, list) else [value]
    for word in words:
        if isinstance(word, float):  # TOML reads 10.10 as 10.1, which is another release
            raise UsageError(f'{key} takes text: put the number in quotes, as in "10.10".')
        if not isinstance(word, str):
            raise UsageError(f"{key} takes a string or a list of strings, not {word!r}.")
    return tuple(words)


def _flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{key} must be true or false, not {value!r}.")
    return value


def _severities(key: str, value: object) -> dict[str, str]:
    table = _table(key, value)
    for rule, severity in table.items():
        if severity not in SEVERITIES:
            choices = listed(SEVERITIES, joiner="or")
            hint = suggestion(str(severity), SEVERITIES)
            raise UsageError(f"The severity of {rule} is {severity!r}, not {choices}.{hint}")
    return table


def _by_input(separator: str, joiner: str) -> Callable[[str, object], tuple[str, ...]]:
    """Reads a table by input name, or strings as the flags take them."""

    def read(key: str, value: object) -> tuple[str, ...]:
        if not isinstance(value, dict):
            return _words(key, value)
        words = []
        for name, entry in value.items():
            if isinstance(entry, dict):
                whole = f"{name}.{next(iter(entry), '')}"
                raise UsageError(f'In {key}, put a name with a dot in quotes: "{whole}".')
            parts = entry if isinstance(entry, list) else [entry]
            words.append(f"{name}{separator}{joiner.join(str(part).lower() for part in parts)}")
        return tuple(words)

    return read


_READERS: dict[str, Callable[[str, object], object]] = {
    "target": _words,
    "select": _words,
    "ignore": _words,
    "severity": _severities,
    "strict": _flag,
    "plugins": _words,
    "shapes": _by_input(":", "x"),
    "min-shapes": _by_input(":", "x"),
    "opt-shapes": _by_input(":", "x"),
    "max-shapes": _by_input(":", "x"),
    "values": _by_input("=", ","),
}


def _glob_pattern(glob: str) -> re.Pattern[str]:
    """As in .gitignore: a glob with no slash matches at any depth, and a folder all within it."""
    glob = glob.replace("\\", "/").rstrip("/")
    anywhere = "" if "/" in glob else "(?:.*/)?"
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/?|\*|\?)", glob.removeprefix("./").removeprefix("/"))
    body = "".join(wildcards.get(part) or re.escape(part) for part in parts)
    return re.compile(f"{anywhere}{body}(?:/.*)?", re.DOTALL)
