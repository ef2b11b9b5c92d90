"""The meter that `check_method` relies on."""

import gc

import numpy as np
import torch

from edgecl.plugin.meter import Meter


def test_an_array_that_comes_and_goes_is_counted_and_collected_python_objects_are_not():
    with Meter() as meter:
        torch.zeros(1)
        for _ in range(2000):  # enough to start the collector
            cycle = [bytes(100)]
            cycle.append(cycle)
        torch.zeros(1)
        assert meter.peak_bytes < 5000
        np.ones(100_000, np.uint8)
    assert meter.peak_bytes >= 100_000
    assert gc.isenabled()
