"""The class names and label type of a YOLO dataset."""

from pathlib import Path
from typing import Any

import yaml

from ...utils.errors import GeoShiftError
from .files import check_file_sizes, find_paths
from .text_parser import SourceLocation, read_lines, read_text

_PATTERNS = ('*.yaml', '*.yml', '*.names', 'classes.txt', '*/classes.txt', '*/*/classes.txt')


def read_class_names(root: Path) -> dict[int, str]:
    """Read class names from a YAML file, a .names file or classes.txt.

    Args:
        root: The dataset directory.

    Returns:
        The names by class id. Empty if no file defines them.
    """
    class_names: dict[int, str] = {}
    source = None
    for path in check_file_sizes(find_paths(root, *_PATTERNS)):
        if path.suffix.lower() in ('.yaml', '.yml'):
            names = _parse_yaml_names(path)
        else:
            names = dict(enumerate(text for _, text in read_lines(path)))
        if names and class_names and names != class_names:
            raise GeoShiftError(f'{source} and {path} name the classes differently. Remove one')
        if names:
            class_names, source = names, path
    return class_names


def has_keypoints(root: Path) -> bool:
    """Check whether a YAML file declares keypoints, whose lines can look like polygons.

    Args:
        root: The dataset directory.
    """
    paths = check_file_sizes(find_paths(root, '*.yaml', '*.yml'))
    return any('kpt_shape' in _read_yaml(path) for path in paths)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader builds only strings, lists and dicts, so the name "no" stays a string.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SourceLocation(path, line).make_error(f'bad YAML: {error.problem}') from error
    except (yaml.YAMLError, RecursionError) as error:
        raise GeoShiftError(f'{path}: bad YAML: control characters, or nested too deep') from error
    return content if isinstance(content, dict) else {}


def _parse_yaml_names(path: Path) -> dict[int, str]:
    names = _read_yaml(path).get('names', {})
    if isinstance(names, list):
        names = {str(class_id): name for class_id, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and len(key) < 10 and isinstance(name, str) and name
        for key, name in names.items()
    ):
        raise GeoShiftError(f'{path}: names must be a list of names, or map numbers to names')
    return dict(sorted((int(key), name) for key, name in names.items()))
