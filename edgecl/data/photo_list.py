"""A data set's photos by class, listed but not decoded."""

from dataclasses import dataclass, field
from pathlib import Path

Classes = dict[str, list[Path]]


@dataclass(frozen=True, eq=False)
class PhotoList:
    """What can be known of a data set without opening a photo, so that a limit can be checked at once."""

    source: Path
    train: Classes
    test: Classes = field(default_factory=dict)
    shuffled: bool = True  # photos that are named one by one keep their order, so that an undo takes the last

    @property
    def classes(self) -> list[str]:
        return list(self.train)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of training photos of each class."""
        return {name: len(photos) for name, photos in self.train.items()}

    def __len__(self) -> int:
        return sum(len(photos) for part in (self.train, self.test) for photos in part.values())
