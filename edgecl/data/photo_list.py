"""A data set's photos by class, listed but not decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edgecl.data.labels import Label
from edgecl.data.names import spellings
from edgecl.data.zips import File
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

Classes = dict[str, list[File]]


@dataclass(frozen=True, eq=False)
class PhotoList:
    """What can be known of a data set without opening a photo, so that a limit can be checked at once."""

    source: str
    train: Classes
    test: Classes = field(default_factory=dict)
    shuffled: bool = True  # photos that are named one by one keep their order, so that an undo takes the last
    warnings: Sequence[str] = ()  # what was passed over or merged
    missing: Sequence[str] = ()  # a message for each photo that a list names and that is not there

    @property
    def classes(self) -> list[str]:
        return list(self.train)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of training photos of each class."""
        return {name: len(photos) for name, photos in self.train.items()}

    def __len__(self) -> int:
        return sum(len(photos) for part in (self.train, self.test) for photos in part.values())

    def respelt(self, known: Sequence[Label]) -> "PhotoList":
        """The list with one class for all spellings of a name, which is a learner's if it is `known`."""
        train: Classes = {}
        test: Classes = {}
        with blamed_on(self.source):
            classes, warnings = spellings([*self.train, *self.test], known)
            for merged, part in ((train, self.train), (test, self.test)):
                for name, photos in part.items():
                    merged.setdefault(classes[name], []).extend(photos)
            if unknown := test.keys() - train.keys():
                raise InputError(f"the class {min(unknown)!r} has no training photos, only test photos")
        return replace(self, train=train, test=test, warnings=[*self.warnings, *warnings])
