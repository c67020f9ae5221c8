"""A folder with a folder of JPEG or PNG pictures for each class."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from orchestrator.datasets.fingerprint import files_in
from orchestrator.datasets.problem import DataError, Kind, Note
from orchestrator.datasets.tables.table import BLOCK_CELLS, Converters, Matrix, Table, to_matrix

_GREY = ("1", "L", "LA", "I", "I;16")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as picture:
            yield picture
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = f"this is not a whole JPEG or PNG picture: {error}"
        raise DataError(1, cause, "replace or remove it", str(path), Kind.PICTURE) from None


class PictureTable(Table):
    kind = "pictures"
    labels = 1

    def __init__(self, folder: Path, wanted: tuple[int, ...] | None) -> None:
        self._files = files_in(folder)
        self._resizes = wanted is not None
        fix = "make a folder for each class, with only its pictures"
        if not self._files:
            raise DataError(1, "the folder holds no pictures", fix, str(folder), Kind.PICTURE)
        if loose := next((path for path in self._files if path.parent == folder), None):
            raise DataError(1, "this file is in no class's folder", fix, str(loose), Kind.PICTURE)
        self._classes = [path.relative_to(folder).parts[0] for path in self._files]
        empty = sorted({each.name for each in folder.glob("[!.]*/") if each.is_dir()} - {*self._classes, "__MACOSX"})
        if empty:
            self.notes = (Note(f"there is no picture in {', '.join(empty[:5])}, so it is no class", Kind.EMPTY_FOLDER),)
        with _opened(self._files[0]) as first:
            if wanted:
                rows, columns = wanted[:2]
            else:
                columns, rows = ImageOps.exif_transpose(first).size
        if wanted and len(wanted) > 2:
            channels = wanted[2]
        elif all(map(_is_grey, self._files)):
            channels = 1
        else:
            channels = 3
        self.shape = (rows, columns, channels)
        self.columns = rows * columns * channels + 1
        self._size = (columns, rows)  # in Pillow's order
        self._mode = "L" if channels == 1 else "RGB"

    def holds_words(self, column: int) -> bool:
        return True

    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        rows = max(8, BLOCK_CELLS // self.columns)
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(self._files), rows):
                pixels = np.stack(list(pool.map(self._pixels, self._files[start : start + rows])))
                yield to_matrix([pixels, np.array(self._classes[start : start + rows])], converters, start)

    def _pixels(self, path: Path) -> NDArray[np.uint8]:
        with _opened(path) as picture:
            upright = ImageOps.exif_transpose(picture)
            if upright.mode.startswith("I"):  # Converting would clip 16 bits, and not scale them.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            plain = (upright.convert("RGBA") if upright.mode == "P" else upright).convert(self._mode)
        if plain.size != self._size and not self._resizes:
            width, height = self._size
            cause = f"this picture is {plain.height}x{plain.width}, and the first is {height}x{width}"
            raise DataError(1, cause, "set `image`, as in 32x32, to have all resized", str(path), Kind.PICTURE_SIZE)
        return np.asarray(plain if plain.size == self._size else plain.resize(self._size, Image.Resampling.BILINEAR))


def _is_grey(path: Path) -> bool:
    with _opened(path) as picture:
        return picture.mode in _GREY
