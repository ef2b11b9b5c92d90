"""Seeded int8 networks of odd shapes, with every kind of layer."""

import numpy as np

from edgecl.models.backbones.int8_builder import Int8Builder, Quantisation

KINDS = ("conv", "pointwise", "depthwise", "excite", "residual", "max", "average", "lookup")


def noise(network, count, seed=0):
    """Random images, of which the first is black and white only, to drive the sums to their ends."""
    channels, height, width = network.input_shape
    images = np.random.default_rng(seed).integers(0, 256, (count, height, width, channels), dtype=np.uint8)
    images[0] = images[0] // 128 * 255
    return images


def odd_network(seed):
    """Odd seeds are large enough to run by rows."""
    random = np.random.default_rng(seed)
    sides = random.integers(30, 70, 2) if seed % 2 else random.integers(1, 20, 2)
    channels = int(random.integers(1, 5))
    builder = Int8Builder(
        (channels, *sides.tolist()), Quantisation(0.02, random.integers(-128, 128, channels))
    )

    def output(channels):
        limits = (-128, 127) if random.random() < 0.8 else (-90, 70)
        return Quantisation(random.uniform(0.01, 0.04, channels), random.integers(-60, 30, channels), *limits)

    def window(source, largest):
        kernel, padding = [], []
        for side in builder.shapes[source][1:]:
            size = int(random.integers(1, largest + 1))
            pads = random.integers(0, size, 2).tolist()
            kernel.append(size)
            padding += pads if side + sum(pads) >= size else [size - 1, size - 1]
        stride = random.choice([1, 1, 1, 2, 3], 2).tolist()
        return {"kernel": tuple(kernel), "stride": tuple(stride), "padding": tuple(padding)}

    def conv(source, channels=None, **window):
        """Depthwise, unless it is given its channels."""
        shape = (*window.get("kernel", (1, 1)), builder.shapes[source][0])
        length = np.prod(shape if channels else shape[:2])
        weights = random.integers(-128, 128, (channels, *shape) if channels else shape).astype(np.int8)
        channels = channels or shape[-1]
        units = random.uniform(1e-4, 5e-4, channels) / np.sqrt(length)
        bias, hard_swish = random.normal(0, 0.5, channels), random.random() < 0.5
        return builder.conv(source, weights, units, bias, output(channels), hard_swish, **window)

    x = conv(0, int(random.integers(1, 30)), **window(0, 5))
    taps = []
    for kind in random.permutation(KINDS):
        channels = builder.shapes[x][0]
        if kind == "conv":
            x = conv(x, int(random.integers(1, 30)), **window(x, 4))
        elif kind == "pointwise":
            x = conv(x, int(random.integers(1, 70)))
        elif kind == "depthwise":
            x = conv(x, **window(x, 7))
        elif kind == "excite":
            gate = conv(conv(builder.mean(x, output(channels)), 5), channels)
            x = builder.multiply(x, gate, output(channels))
        elif kind == "residual":
            branch = conv(conv(conv(x, 21), kernel=(3, 3), padding=(1, 1, 1, 1)), channels)
            x = builder.add(*random.permutation([x, branch]).tolist(), output(channels))
        elif kind == "lookup":
            x = builder.lookup(x, random.permutation(256).astype(np.int8), output(channels))
        else:
            x = builder.pool(str(kind), x, **window(x, 3))
        if random.random() < 0.4:
            taps.append(x)
    return builder.finish(f"odd {seed}", [x, *taps])


def extreme_network():
    """Weights and zero points at the ends of int8, so that 16-bit pairs and float32 sums would overflow."""
    builder = Int8Builder((4, 9, 10), Quantisation(1 / 255, [127, -128, 127, -128]))
    ends = np.int8([-128, 127])

    def conv(source, shape, hard_swish, **window):
        """Each output channel has one weight throughout."""
        channels = shape[0] if len(shape) == 4 else shape[-1]
        each = np.resize(ends, channels)
        weights = np.broadcast_to(each.reshape(-1, 1, 1, 1) if len(shape) == 4 else each, shape)
        units = 4 / (128 * 255 * weights.size / channels)
        output = Quantisation(1 / 80, np.resize([127, 127, -128, -128], channels))
        return builder.conv(source, weights, units, 0.5, output, hard_swish, **window)

    first = conv(0, (40, 1, 1, 4), False)
    depthwise = conv(first, (7, 7, 40), True, padding=(3, 3, 3, 3))
    return builder.finish(
        "extreme", [first, depthwise, conv(depthwise, (9, 7, 7, 40), False, padding=(2,) * 4)]
    )


def group_errors(network, images, exact):
    """For each group of features: its distance from the exact ones, as a share of their length."""
    ends = np.cumsum(network.feature_groups)[:-1]
    pairs = zip(np.split(network.embed(images), ends, axis=1), np.split(exact, ends, axis=1), strict=True)
    return [np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs]
