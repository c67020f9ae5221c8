"""Tell what kind of data a file or folder holds. Each reader's libraries are imported only when it is needed."""

from pathlib import Path

from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.datasets.tables import arrays, cifar
from orchestrator.datasets.tables.table import Table, open_binary


def open_table(path: Path, reading: Reading, labels_for: int | None = None) -> Table:
    """`labels_for` is the number of rows, if this is a file of their labels."""
    if path.is_dir() and not cifar.batch_files(path):
        from orchestrator.datasets.tables.pictures import PictureTable

        return PictureTable(path, reading.image)
    if path.is_dir():
        return cifar.CifarTable(path)
    with open_binary(path) as file:
        start = file.read(8)
    # A batch's first bytes are a label and some pixels, so they could look like anything.
    if cifar.is_pickle(start) or (path.suffix.lower() == ".bin" and not path.stat().st_size % (cifar.PIXELS + 1)):
        return cifar.CifarTable(path)
    if start.startswith(b"\x93NUMPY") or arrays.is_idx(start):
        return arrays.single_array(path, "IDX" if arrays.is_idx(start) else "npy")
    if start.startswith(b"PK\x03\x04"):
        return arrays.archived_arrays(path, reading.arrays)
    if start.startswith(b"PAR1"):
        from orchestrator.datasets.tables.parquet import ParquetTable

        return ParquetTable(path)
    if path.suffix.lower() == ".bin" or path.name.lower().endswith((".tar", ".tar.gz", ".tgz", ".xls")):
        raise DataError(1, "this is an archive, a spreadsheet or a damaged batch", "unpack it, or save it as CSV")
    from orchestrator.datasets.tables.text import TextTable, labels_table

    return TextTable(path, reading) if labels_for is None else labels_table(path, labels_for)
