"""The sizes and costs of fitting a new class's output, which `engines/pytorch/readout.py` does."""

from math import prod

from edgecl.models.layers import FLOAT_BYTES, Layer

OWN_EXAMPLES, OTHER_EXAMPLES = 5, 15  # in a round: of the new class, and of the others
ROUND_EXAMPLES = OWN_EXAMPLES + OTHER_EXAMPLES
LONGEST_PERIOD = 25  # images between rounds; with fewer MACs than that, too few rounds would be taken


def round_macs(head: Layer, example_macs: int) -> int:
    """The MACs of a round, if decoding an example and predicting it takes `example_macs`."""
    products = 2 * ROUND_EXAMPLES + OTHER_EXAMPLES + 1  # the variance, the step, and what it moves
    return ROUND_EXAMPLES * example_macs + products * prod(head.input_shape)


def round_bytes(head: Layer) -> int:
    """The bytes of a round's features, their centre and the update."""
    return FLOAT_BYTES * (ROUND_EXAMPLES + 2) * prod(head.input_shape)
