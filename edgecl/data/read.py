"""Reads a data set of any layout, which it tells from the path."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from edgecl.data.arrays import IDX_NAME, read_idx, read_npz
from edgecl.data.cifar import CIFAR_10, CIFAR_100
from edgecl.data.dataset import Dataset
from edgecl.data.decoding import PhotoReader, read_photos
from edgecl.data.depth import Levels
from edgecl.data.downloads import PUBLIC_SETS, cached_copy
from edgecl.data.folders import find_photos
from edgecl.data.labels import Label
from edgecl.data.listing import LIST_ENDINGS, listed_photos
from edgecl.data.photo_list import PhotoList
from edgecl.data.svhn import SVHN_NAME, read_svhn
from edgecl.data.zips import as_folder, is_zip
from edgecl.errors import InputError
from edgecl.recipe.fields import DEFAULT_SHAPE
from edgecl.support.files import blamed_on

ANY_VECTORS = (0,)
LAYOUTS = {
    "IDX": (IDX_NAME, read_idx),
    "CIFAR-10": (CIFAR_10.files, CIFAR_10.read),
    "CIFAR-100": (CIFAR_100.files, CIFAR_100.read),
    "SVHN": (SVHN_NAME, read_svhn),
}
# Where the publishers' archives, and torchvision's downloads, put the files.
NESTED = ("", "cifar-10-batches-bin", "cifar-100-binary", "raw", "cifar-10-batches-py", "cifar-100-python")
ARCHIVES = re.compile(r"\.(tar|t?gz|bz2|xz|7z|rar)", re.IGNORECASE)
SPREADSHEETS = re.compile(r"\.(xls[xm]?|ods|numbers)", re.IGNORECASE)
CIFAR_PICKLES = ({"data_batch_1"}, {"train", "meta"})


def read_dataset(
    path: Path | PhotoList | None,
    photo_shape: Any = DEFAULT_SHAPE,
    seed: int = 0,
    progress: bool = False,
    *,
    known: Sequence[Label] = (),
    levels: Levels | None = None,
    skip_bad: bool = False,
) -> Dataset:
    """Reads a data set. Arrays keep their size and order; photos are fitted to `photo_shape`, and shuffled.

    Without a path, it is the embedded cut of Fashion-MNIST. A public set's name, where no such path exists,
    is downloaded once. `path` may also be photos that are listed already. A shape of one length asks for
    feature vectors, from an .npz.

    `known` and `levels` are a learner's classes and its scaling of deep photos. Without levels, the training
    photos decide them.
    """
    if len(photo_shape) == 1:
        if not isinstance(path, Path) or path.suffix.lower() != ".npz":
            raise InputError("the backbone `features` takes an .npz file, whose x_train is N x features")
        data = read_npz(path, vectors=True)
    elif isinstance(path := listed(path, photo_shape, known), PhotoList):
        return read_photos(path, PhotoReader(photo_shape, levels, skip_bad, path.missing), seed, progress)
    else:
        data = _read_arrays(path)
    with blamed_on(path or "the embedded sample"):
        return replace(data.respelt(known), levels=levels)


def _read_arrays(path: Path | None) -> Dataset:
    if path is None:
        with resources.as_file(resources.files("edgecl.data.sample") / "fashion.npz") as sample:
            return read_npz(sample)
    if path.is_dir():
        return _read_published(path)
    if (name := str(path).lower()) in PUBLIC_SETS and not os.path.lexists(path):
        data = read_dataset(cached_copy(name))
        if name == "fashion-mnist":  # its files hold no names, and the sample does
            names = read_dataset(None).classes
            return replace(data, classes=[names[int(label)] for label in data.classes])
        return data
    if any(files.fullmatch(path.name) for files, _ in LAYOUTS.values()):
        raise InputError(f"{path}: is one file of a data set; name the folder that holds them all")
    if str(path) == path.stem and not os.path.lexists(path):
        raise InputError(f"{path}: No such file or directory, and not one of {', '.join(PUBLIC_SETS)}")
    if ARCHIVES.fullmatch(path.suffix):
        raise InputError(f"{path}: the only archives that are read are zips; unpack it, and name the folder")
    if SPREADSHEETS.fullmatch(path.suffix):
        raise InputError(f"{path}: a spreadsheet is not read; save it as CSV")
    return read_npz(path)


def listed(
    path: Path | PhotoList | None, photo_shape: Any = DEFAULT_SHAPE, known: Sequence[Label] = ()
) -> Path | PhotoList | None:
    """A data set's photos by class, without decoding one. Arrays have no such list, and stay a path.

    Listing stops with an error once there are more photos than a data set of `photo_shape` may have.
    """
    if not isinstance(path, Path) or len(photo_shape) == 1 or not holds_photos(path):
        return path
    found = find_photos(path, photo_shape) if path.is_dir() or is_zip(path) else listed_photos(path)
    return found.respelt(known)


def holds_photos(path: Path | PhotoList | None) -> bool:
    """Whether a data set is photos, which are fitted to any size, and not arrays."""
    if not isinstance(path, Path):
        return path is not None
    if is_zip(path):
        return not (as_folder(path) / "x_train.npy").is_file()  # an .npz is a zip too
    return not any(_published_layouts(path)) if path.is_dir() else path.suffix.lower() in LIST_ENDINGS


def _published_layouts(path: Path) -> tuple[dict[str, Path], Path | None]:
    """The folder of each public data set in `path`, and any with CIFAR's pickles."""
    found: dict[str, Path] = {}
    pickled = None
    for folder in filter(Path.is_dir, (path / name for name in NESTED)):
        with blamed_on(folder):
            names = {entry.name for entry in folder.iterdir() if not entry.is_dir()}
        for layout, (files, _) in LAYOUTS.items():
            if any(map(files.fullmatch, names)):
                found.setdefault(layout, folder)
        if any(pickles <= names for pickles in CIFAR_PICKLES):
            pickled = folder
    return found, pickled


def _read_published(path: Path) -> Dataset:
    found, pickled = _published_layouts(path)
    if len(found) > 1:
        raise InputError(f"{path}: holds {' and '.join(found)} files; name a folder with one data set")
    for layout, folder in found.items():
        return LAYOUTS[layout][1](folder)
    raise InputError(
        f"{pickled}: CIFAR's Python version is a pickle, and is not read; use the binary one, "
        "which the names cifar10 and cifar100 download"
    )
