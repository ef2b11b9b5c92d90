"""Telling what kind of data set a path holds."""

from importlib import resources
from pathlib import Path

from edgecl.data.arrays import CIFAR_NAME, IDX_NAME, read_cifar, read_idx, read_npz
from edgecl.data.dataset import Dataset
from edgecl.data.folders import read_folders
from edgecl.errors import InputError
from edgecl.files import blamed_on
from edgecl.recipe import DEFAULT_SHAPE, Shape

# Where the publishers' archives, and torchvision's downloads, put the files.
NESTED = ("", "cifar-10-batches-bin", "raw")


def read_dataset(
    path: Path | None, photo_shape: Shape = DEFAULT_SHAPE, seed: int = 0, progress: bool = False
) -> Dataset:
    """Arrays keep their size and order. Photos are fitted to `photo_shape` and shuffled by `seed`.

    Without a path, it is the embedded cut of Fashion-MNIST.
    """
    if path is None:
        with resources.as_file(resources.files("edgecl.data.sample") / "fashion.npz") as sample:
            return read_npz(sample)
    if not path.is_dir():
        if IDX_NAME.fullmatch(path.name) or CIFAR_NAME.fullmatch(path.name):
            raise InputError(f"{path}: is one file of a data set; name the folder that holds them all")
        return read_npz(path)
    for folder in (path / name for name in NESTED):
        with blamed_on(folder):
            names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
        if any(map(IDX_NAME.fullmatch, names)):
            return read_idx(folder)
        if any(map(CIFAR_NAME.fullmatch, names)):
            return read_cifar(folder)
        if "data_batch_1" in names:
            raise InputError(
                f"{folder}: CIFAR's Python version is a pickle, and is not read; use the binary one"
            )
    return read_folders(path, photo_shape, seed, progress)
