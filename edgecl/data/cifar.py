"""The reader for the binary versions of CIFAR-10 and CIFAR-100."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.data.dataset import Dataset, check_size, make_dataset
from edgecl.data.lists import read_lines
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

PIXEL_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Cifar:
    classes: int
    files: re.Pattern[str]  # its group matches in a training file
    first_file: str
    names_file: str
    label_bytes: int  # the last is read: CIFAR-100's fine label follows its coarse one

    def read(self, folder: Path) -> Dataset:
        files: dict[str, list[Path]] = {}
        for path in sorted(folder.iterdir()):
            if match := self.files.fullmatch(path.name):
                files.setdefault("train" if match[1] else "test", []).append(path)
        with blamed_on(folder):
            if "train" not in files:
                raise InputError(f"{self.first_file} is missing")
            check_size(sum(path.stat().st_size for paths in files.values() for path in paths))
        parts = {}
        for part, paths in files.items():
            records = np.concatenate([self._records(path) for path in paths])
            images = records[:, self.label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            parts[part] = np.ascontiguousarray(images), records[:, self.label_bytes - 1]
        names = self._names(folder / self.names_file)
        with blamed_on(folder):
            return make_dataset(parts, names)

    def _records(self, path: Path) -> NDArray[np.uint8]:
        """A row for each image: its labels, then the red, green and blue planes."""
        size = self.label_bytes + PIXEL_BYTES
        with blamed_on(path):
            content = np.fromfile(path, np.uint8)
            if not len(content) or len(content) % size:
                raise InputError(
                    f"its length is not a whole number of CIFAR-{self.classes}'s {size}-byte records"
                )
            return content.reshape(-1, size)

    def _names(self, path: Path) -> list[str] | None:
        if not path.exists():
            return None
        names = [line for line in read_lines(path) if line]
        if len(names) != self.classes:  # a stray line would shift every name
            raise InputError(f"{path}: must list {self.classes} class names, one a line, not {len(names)}")
        return names


CIFAR_10 = Cifar(
    classes=10,
    files=re.compile(r"(data)_batch_\d\.bin|test_batch\.bin", re.IGNORECASE),
    first_file="data_batch_1.bin",
    names_file="batches.meta.txt",
    label_bytes=1,
)
CIFAR_100 = Cifar(
    classes=100,
    files=re.compile(r"(train)\.bin|test\.bin", re.IGNORECASE),
    first_file="train.bin",
    names_file="fine_label_names.txt",
    label_bytes=2,
)
