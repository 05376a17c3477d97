"""Rows, series and tables as plain data that keeps their names.

They are known by what they can do, so that none of their libraries has to be imported.
"""

from collections.abc import Iterable
from typing import Any


def with_names(value: Any) -> Any:
    """A row or a labelled series as a dict, and a table as a list of rows. Otherwise `None`."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if isinstance(value, tuple) or library == "sqlalchemy":
        names = getattr(value, "_fields", None)  # of a named tuple, or SQLAlchemy's row
        return None if names is None else _row(names, value)
    if library == "pandas":
        return _from_pandas(value)
    if hasattr(kind, "to_dicts"):  # a Polars frame
        return value.to_dicts()
    if library == "polars" and hasattr(kind, "to_list"):
        return value.to_list()
    if hasattr(kind, "to_pylist"):  # an Arrow table
        return value.to_pylist()
    if library == "numpy" and (names := getattr(getattr(value, "dtype", None), "names", None)):
        return list(value) if value.ndim else _row(names, value.tolist())
    if all(hasattr(kind, name) for name in ("keys", "__getitem__", "__len__")):
        # The rows of sqlite3 iterate over their values, and others have a method for that.
        if hasattr(kind, "values"):
            return _row(value.keys(), value.values())
        if library == "sqlite3":
            return _row(value.keys(), value)
    return None


def _row(names: Iterable[Any], values: Iterable[Any]) -> Any:
    """A join can give two columns one name. Then it is a list of pairs, so that both are kept."""
    pairs = list(zip(names, values, strict=True))
    row = dict(pairs)
    return row if len(row) == len(pairs) else pairs


def _from_pandas(value: Any) -> Any:
    if not hasattr(type(value), "iloc"):
        return None
    index = value.index
    # The default index only counts the rows.
    labelled = type(index).__name__ != "RangeIndex" or index.name is not None
    plain = value.astype(object).where(value.notna(), None)
    if value.ndim == 1:
        return _row(index, plain.tolist()) if labelled else plain.tolist()
    if labelled:
        plain = plain.reset_index(allow_duplicates=True)
    return [_row(plain.columns, row) for row in plain.itertuples(index=False, name=None)]
