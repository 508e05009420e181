"""Parse text files, with errors that name the file and line."""

import math
import reprlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import GeoShiftError
from .labels import Corners


@dataclass  # Not frozen, which would slow the construction of every row.
class SourceLocation:
    """A position in a label file.

    Attributes:
        path: The file.
        line: The 1-based line number.
    """

    path: Path
    line: int

    def make_error(self, cause: str) -> GeoShiftError:
        """Build an error that starts with this location.

        Args:
            cause: The message.

        Returns:
            The error, for the caller to raise.
        """
        return GeoShiftError(f'{self.path}:{self.line}: {cause}')

    def parse_number(self, name: str, text: str) -> float:
        """Parse a finite number.

        Args:
            name: The field name, for the error message.
            text: The field value.

        Returns:
            The number.
        """
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.make_error(f'{name} must be a number, not {reprlib.repr(text)}')
        return value

    def check_corners(self, x1: float, y1: float, x2: float, y2: float) -> Corners:
        """Reject a box with a negative width or height.

        Args:
            x1, y1, x2, y2: The box corners.

        Returns:
            The same corners.
        """
        if x2 < x1 or y2 < y1:
            raise self.make_error(f'the box has a negative size, {x2 - x1:g} x {y2 - y1:g}')
        return x1, y1, x2, y2


def read_text(path: Path) -> str:
    """Read a UTF-8 file.

    Args:
        path: The file, with or without a BOM.

    Returns:
        Its text.
    """
    try:
        return path.read_text(encoding='utf-8-sig')
    except UnicodeDecodeError as error:
        line = error.object.count(b'\n', 0, error.start) + 1
        raise SourceLocation(path, line).make_error('not UTF-8. Save it as UTF-8') from error


def read_lines(path: Path) -> Iterator[tuple[SourceLocation, str]]:
    """Read the non-blank lines of a file.

    Args:
        path: The file.

    Yields:
        The location and text of each line, without the trailing commas that spreadsheets write.
    """
    for line_number, line in enumerate(read_text(path).split('\n'), 1):
        if text := line.strip().rstrip(', \t'):
            yield SourceLocation(path, line_number), text


@dataclass
class Row(SourceLocation):
    """A row of a text table.

    Attributes:
        cells: The values of the named columns.
        cell_count: The number of values, including unnamed trailing ones.
    """

    cells: dict[str, str]
    cell_count: int

    def get_numbers(self, *columns: str) -> list[float]:
        """Parse cells as finite numbers.

        Args:
            columns: The column names.

        Returns:
            One number per column.
        """
        return [self.parse_number(column, self.cells[column]) for column in columns]

    def get_integer(self, column: str, allowed: range = range(2**31)) -> int:
        """Parse a cell as an integer.

        Args:
            column: The column name.
            allowed: The valid values.

        Returns:
            The integer.
        """
        [value] = self.get_numbers(column)
        if not value.is_integer() or int(value) not in allowed:
            raise self.make_error(
                f'{column} must be an integer from {allowed[0]} to {allowed[-1]}, not {value:g}'
            )
        return int(value)


def read_rows(
    path: Path, columns: str, separator: str | None = None, extra_counts: Collection[int] = (0,)
) -> Iterator[Row]:
    """Read a text table.

    Args:
        path: The file.
        columns: The column names, separated by spaces.
        separator: The cell separator, or None for whitespace.
        extra_counts: The allowed numbers of unnamed trailing cells.

    Yields:
        Each non-blank row.
    """
    names = columns.split()
    for location, text in read_lines(path):
        cells = text.split(separator)
        if len(cells) - len(names) not in extra_counts:
            delimiter = 'commas' if separator else 'spaces'
            raise location.make_error(
                f'expected {len(names)} values separated by {delimiter} ({columns}), '
                f'but found {len(cells)}'
            )
        yield Row(path, location.line, dict(zip(names, cells, strict=False)), len(cells))
