"""What `Corrector` does for two instruments whose channels differ: opening their tables, and its result."""

from collections.abc import Mapping
from dataclasses import replace

from .._batches.standards import Regrid
from .._inputs import foreign
from .._inputs.holding import Held, as_table, unwrap
from .._inputs.opening import column_order, open_tables
from .._inputs.rows import Rows
from .._operators.rowwise import map_rows
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._typing import Data


def open_standards(given: Mapping[str, Data], columns: Data) -> list[Rows]:
    """The `Rows` of the source and the target: in one layout, or each in its own if their channels differ."""
    tables = {name: as_table(unwrap(data, name), name, any_cells=True) for name, data in given.items()}
    if not _have_other_channels(*tables.values()):
        return open_tables(tables, "linear")
    if columns is not None:
        raise ValueError("columns cannot be given when the two instruments have different channels")
    domains = [open_tables({name: table}, "linear")[0] for name, table in tables.items()]
    for rows in domains:
        if rows.layout.is_encoded:
            raise ValueError(
                f"the two tables have different columns, which must then all be numbers, but {rows.name} has "
                "text, categories or dates: drop those, or give both tables the same columns"
            )
    return [replace(rows, layout=replace(rows.layout, storage="dense")) for rows in domains]


def _have_other_channels(source: Held, target: Held) -> bool:
    """Whether the widths differ, or the wavelengths do. Other names that differ are a mistake."""
    if source.data.shape[1] != target.data.shape[1]:
        return True
    try:
        column_order(target.columns, source.columns, "X_target")
    except ValueError:
        names = [*(source.columns or ()), *(target.columns or ())]
        return all(name.replace(".", "", 1).isdigit() for name in names)
    return False


def on_source_channels(X: Data, rows: Rows, regrid: Regrid, job: Job) -> Data:
    """The `rows` after their step, (rows, the source's channels). A frame stays a frame, with their names."""
    width = len(regrid.way)
    rows = replace(rows, layout=replace(rows.layout, storage="dense"))
    per_row = MemoryEstimate(channels=48 * (width + rows.layout.width))
    values = map_rows(rows, job, lambda block, _: block, width, per_row, stage="correcting")
    for library, kind in (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")):
        if foreign.is_instance(X, library, kind):
            from .._inputs.frames import as_frame

            frame = as_frame(values, library, regrid.names or list(map(str, range(width))), rows.index)
            if library == "pandas" and not regrid.names:
                frame.columns = range(width)
            return frame
    return values
