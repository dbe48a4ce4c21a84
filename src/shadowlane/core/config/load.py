"""Reads a config file. Every fault comes back with its file, line, key and fix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from shadowlane.core.config.problems import Key, key_text, validation_problems
from shadowlane.core.config.root import Config
from shadowlane.core.errors import ConfigError

MAX_FILE_BYTES = 4 * 2**20


class _DatesStayText(SafeConstructor):
    pass


_DatesStayText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    source: bytes
    config: Config
    digest: str
    """Equal for files that route alike, wherever they listen and store."""

    @property
    def data_dir(self) -> Path:
        return (self.path.parent / self.config.storage.data_dir.expanduser()).resolve()

    def refuse(self, problems: Iterable[tuple[Key, str]]) -> None:
        """Raise ConfigError if there are any."""
        if found := list(problems):
            raise _error(self.path, self.source, found)


def load(path: Path, trim: Callable[[dict[Any, Any]], dict[Any, Any]] = dict) -> ConfigFile:
    """`trim` copies the document without the parts that the caller has no use for, or no secrets for."""
    source = read_source(path)
    document = parse_yaml(path, source)
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: holds no keys; a config needs at least `agents`")
    try:
        config = Config.model_validate(trim(_without_blank_sections(document)))
    except ValidationError as error:
        raise _error(path, source, validation_problems(error, Config)) from None
    routing = repr(list(map(document.get, ("agents", "metrics", "scorers", "experiments", "shadows"))))
    loaded = ConfigFile(path, source, config, sha256(routing.encode("utf-8", "replace")).hexdigest()[:8])
    loaded.refuse(config.problems())
    return loaded


def read_source(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            source = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"{path}: can't be read: {error.strerror}") from None
    if len(source) > limit:
        raise ConfigError(f"{path}: is larger than the limit of {limit // 2**20} MB")
    return source


def parse_yaml(path: Path, source: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _DatesStayText
    try:
        return yaml.load(source)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem)
        if isinstance(error, DuplicateKeyError):
            # The library's text goes on to quote both values, and either may be a secret.
            problem = problem.split(" with value")[0] + "; keep one of them"
        elif "'\\t'" in problem:
            problem = "found a tab; indent with spaces"
        raise ConfigError(f"{path}:{line}: is not valid YAML: {problem}") from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: is not YAML saved as UTF-8: {str(error).splitlines()[0]}") from None


def _without_blank_sections(document: dict[Any, Any]) -> dict[Any, Any]:
    """A section whose entries are all commented out reads as null."""
    return {
        key: value for key, value in document.items() if value is not None or key not in Config.model_fields
    }


def _error(path: Path, source: bytes, problems: Iterable[tuple[Key, str]]) -> ConfigError:
    root = YAML(typ="safe", pure=True).compose(source)
    located = sorted((_located(root, key, message) for key, message in problems), key=itemgetter(0))
    return ConfigError("\n".join(f"{path}:{line}: {problem}" for line, problem in located))


def _located(node: Any, key: Key, message: str) -> tuple[int, str]:
    line, shown = 0, []
    for part in key:
        if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            entry = next((entry for entry in node.value if entry[0].value == str(part)), None)
            if entry:
                line, node = entry[0].start_mark.line, entry[1]
            elif part == 0:
                continue  # one item written without its list
        shown.append(part)
    return line + 1, f"{key_text(tuple(shown))}: {message}"
