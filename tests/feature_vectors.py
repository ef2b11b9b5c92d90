"""Made-up features, for the tests of the learner with a backbone."""

import numpy as np


def clouds(labels, features=24, seed=0, apart=1.0, world=0):
    """A vector for each label. The classes share their covariance, which is mostly in a few directions."""
    layout = np.random.default_rng([world, features])
    mixing = layout.normal(size=(4, features))
    means = apart * layout.normal(size=(64, features)) * np.sqrt(24 / features)
    random = np.random.default_rng(seed)
    noise = random.normal(size=(len(labels), features)) + random.normal(size=(len(labels), 4)) @ mixing
    return (1 + means[np.asarray(labels, int)] + noise).astype(np.float32)


def lessons(count, classes, features=24, seed=0, **options):
    """Vectors and outputs, with the classes in turn."""
    outputs = [number % classes for number in range(count)]
    return clouds(outputs, features, seed, **options), outputs


def same_state(one, other, ignored=()):
    names = {*one, *other}.difference(ignored)
    return all(name in one and name in other and np.array_equal(one[name], other[name]) for name in names)
