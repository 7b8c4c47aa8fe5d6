"""The files that hold records: JSON, CSV, TSV and Parquet. Each reader gives values, with their places."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from lamina.base.extras import require

Values: TypeAlias = Iterator[tuple[str, Any]]

# What may lie between records: an array's punctuation, too.
_BETWEEN = re.compile(r"[\s,\[\]\x1a\x1e]*")
_DELIMITERS = ",\t;|"
# A title and notes may stand above a table's header.
_ROWS_ABOVE_HEADER = 20


class DataError(ValueError):
    """Data cannot be learned from. The message names the place."""


def json_values(name: str, text: str) -> Values:
    """Each value, whether it has a line to itself, spans several, or is an item of an array."""
    decoder, line, previous, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        line, previous = line + text.count("\n", previous, start), start
        place = f"{name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"{'' if error.lineno == line else f'line {error.lineno}, '}column {error.colno}"
            raise DataError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None
        except (RecursionError, ValueError):
            raise DataError(f"{place}: the JSON is nested too deeply, or has too long a number") from None
        yield place, value


def _column(title: str) -> str:
    return title.strip().lower().replace(" ", "_")


def _rows(name: str, text: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with the lines on which they start."""
    reader, line = csv.reader(io.StringIO(text), **dialect), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, line {line}: the row's quotes do not match ({error})") from None


def _header(name: str, text: str, keys: Collection[str]) -> tuple[int, dict[str, Any]]:
    """The line of the row that names the most `keys`, and the dialect in which it does."""
    found = [
        (len({*map(_column, cells)} & {*keys}), -line, -number, cells)
        for number, delimiter in enumerate(_DELIMITERS)
        for line, cells in islice(_rows(name, text, delimiter=delimiter, skipinitialspace=True), _ROWS_ABOVE_HEADER)
    ]
    _, line, number, _ = max(found)
    delimiter = _DELIMITERS[-number]
    return -line, {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in text.split("\n", -line)[-line - 1]}


def _table(name: str, text: str, keys: Collection[str]) -> list[tuple[int, list[str]]]:
    """The header and the rows below it."""
    first, dialect = _header(name, text, keys)
    text = "\n" * (first - 1) + text.split("\n", first - 1)[-1]
    if dialect["delimiter"] != "\t":
        return list(_rows(name, text, strict=True, **dialect))
    with suppress(DataError):
        return list(_rows(name, text, strict=True, **dialect))
    return list(_rows(name, text, quoting=csv.QUOTE_NONE, **dialect))  # plain TSV, in which a quote is only a quote


def table_values(name: str, text: str, keys: Collection[str]) -> Values:
    """The rows of CSV or TSV, by the names in its header, which are among `keys`."""
    if not (text := text.rstrip("\x1a")).strip(_DELIMITERS + ' \n"'):
        return
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    (first, header), *rows = _table(name, text, keys)
    columns = list(map(_column, header))
    if not {*columns} & {*keys}:
        raise DataError(f'{name}, line {first}: expected a header such as "prompt,completion", not {header!r:.100}')
    if twice := [key for key in keys if columns.count(key) > 1]:
        raise DataError(f'{name}, line {first}: two columns are named "{twice[0]}"')
    named = max(number for number, column in enumerate(columns, 1) if column)
    for line, cells in rows:
        if any(map(str.strip, cells[named:])):
            raise DataError(
                f"{name}, line {line}: the row has {len(cells)} cells and the header {named}; "
                "put quotes around a cell that holds the delimiter"
            )
        if cells != header:  # files that were joined have one each
            yield f"{name}, line {line}", {column: cell or None for column, cell in zip(columns, cells)}


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all the others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _as_cell(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else _without_nulls(value)


def parquet_values(path: Path, keys: Collection[str]) -> Values:
    """The rows, with numbers as text. Columns other than `keys`, which may hold pictures, are not read."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with path.open("rb") as file:
        try:
            table = parquet.ParquetFile(file)
            wanted = [title for title in table.schema_arrow.names if _column(title) in keys]
            rows = (row for batch in table.iter_batches(1024, columns=wanted or None) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", {_column(title): _as_cell(cell) for title, cell in row.items()}
        except (arrow.ArrowException, OSError) as error:
            raise DataError(f"{path} is not a whole Parquet file: {error}") from None
