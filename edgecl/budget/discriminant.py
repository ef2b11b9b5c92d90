"""What a streaming linear discriminant costs."""

from dataclasses import dataclass

from edgecl.errors import InputError
from edgecl.models.layers import FLOAT_BYTES

MOST_FEATURES = 4096


@dataclass(frozen=True)
class DiscriminantCosts:
    features: int
    outputs: int
    gain: float  # of the last layer

    def __post_init__(self) -> None:
        if self.features > MOST_FEATURES:
            raise InputError(f"method slda takes at most {MOST_FEATURES:,} features, not {self.features:,}")

    @property
    def resident_bytes(self) -> int:
        """The scatter, and each class's mean and count."""
        return FLOAT_BYTES * (self.features + self.outputs) * self.features + 8 * self.outputs

    @property
    def scratch_bytes(self) -> int:
        """The covariance and its factor, then the factor with the centred means and the solution."""
        return FLOAT_BYTES * self.features * (self.features + max(self.features, 2 * self.outputs) + 3)

    def macs(self, images: int) -> int:
        """Adding them to the scatter, factoring it, and solving for each class's weights and bias."""
        side = self.features
        return (images + self.outputs) * side**2 + (side**3 - side) // 6 + self.outputs * side
