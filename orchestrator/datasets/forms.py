"""The keys that only some forms of data have a use for."""

from collections.abc import Iterator

from orchestrator.datasets.dataset import Dataset


def idle_keys(
    datasets: list[Dataset], image: tuple[int, ...] | None, has_arrays: bool, channels_first: bool
) -> Iterator[tuple[str, str, str]]:
    """Each key that none of them can follow, with the cause and the fix."""
    found = f"the data is {' and '.join(sorted({each.kind for each in datasets}))}"
    if image and not any(each.kind == "pictures" or _has_size(each, image, channels_first) for each in datasets):
        yield "image", f"only a folder of pictures is resized, and {found}", "remove it; a model's `input` shapes rows"
    if has_arrays and not any(each.kind == "npz" for each in datasets):
        yield "arrays", f"only an .npz file has arrays to choose from, and {found}", "remove it, or use `columns`"
    if channels_first and not any(len(each.shape or ()) in (2, 3) for each in datasets):
        cause = "the rows are not whole pictures of a known shape, so there are no channels to move"
        yield "channels_first", cause, "remove it, and order the columns as the model takes them"


def _has_size(dataset: Dataset, image: tuple[int, ...], channels_first: bool) -> bool:
    """Pictures in another form need no resizing if they are as the key says."""
    shape = dataset.shape or ()
    if len(shape) == 3 and channels_first:
        shape = (*shape[1:], shape[0])
    return len(shape) in (2, 3) and (*shape, 1)[: len(image)] == image
