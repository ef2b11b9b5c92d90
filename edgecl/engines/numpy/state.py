"""A `HeadLearner`'s state as a flat dictionary of arrays and JSON data, and the checks on reading one."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.head import MOST_RANK, HeadCosts
from edgecl.buffer.embeddings import HIGHEST_EXPONENT, LOWEST_EXPONENT, Records, record_type
from edgecl.engines.numpy.head import Metric
from edgecl.errors import DoesNotFit, InputError, checked_integer

LARGEST_COUNT = 2**62
LARGEST_CENTRE = 512
LARGEST_SCALE = 2.0**40  # of a metric's gain, spread and threshold


@dataclass
class Counters:
    seed: int
    images: int = 0  # received, whether or not they were undone
    spent: int = 0  # MACs
    balance: int = 0  # MACs earned and not yet spent
    undoable: int = 0  # the photos since the last eviction or removal
    unsolved: int = 0  # the photos since the metric was solved, up to the log's capacity
    peak_examples: int = 0


def encode_state(
    counters: Counters, records: Records, metric: Metric | None, costs: HeadCosts
) -> dict[str, Any]:
    state = asdict(counters) | {
        "seed": f"{counters.seed:016x}",  # as text, since many JSON readers round integers above 2**53
        "records": np.frombuffer(records.tobytes(), np.uint8).reshape(-1, costs.record_bytes).copy(),
        "solver": [costs.rank, costs.block],
    }
    if metric:
        state |= {name: getattr(metric, name).copy() for name in ("centre", "directions", "strengths")}
        state["exponent"] = metric.exponent
        state["scales"] = np.array([metric.gain, metric.spread, metric.threshold], np.float32)
    return state


def decode_state(state: Mapping[str, Any], costs: HeadCosts) -> tuple[Counters, Records, Metric | None]:
    """The counters, the log and the metric. One that was solved to another rank is left out."""
    try:
        names = [each.name for each in fields(Counters)[1:]]
        counts = [checked_integer(name, state[name], 0, LARGEST_COUNT) for name in names]
        counters = Counters(checked_integer("seed", int(state["seed"], 16), 0, 2**64 - 1), *counts)
        rows = _array(state, "records", np.uint8, (len(state["records"]), costs.record_bytes))
        records = np.frombuffer(rows.tobytes(), record_type(costs.features))
        sizes = np.bincount(records["output"])
        if not sizes.all():
            raise ValueError("a class has no photo")
        if not ((records["exponent"] >= LOWEST_EXPONENT) & (records["exponent"] <= HIGHEST_EXPONENT)).all():
            raise ValueError("a photo's exponent is out of range")
        if not counters.undoable <= len(records) <= min(counters.images, counters.peak_examples):
            raise ValueError("its counts do not match its photos")
        is_usable = "exponent" in state and len(records) and state["solver"] == [costs.rank, costs.block]
        metric = _metric(state, costs) if is_usable else None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the state of the head is damaged ({error})") from error
    if len(sizes) > costs.max_classes:
        raise DoesNotFit(f"the learner already has {len(sizes)} classes", {"max_classes": len(sizes)})
    if len(records) > costs.slots:
        raise DoesNotFit(f"the buffer already holds {records.nbytes:,} bytes", {"buffer": records.nbytes})
    counters.unsolved = min(counters.unsolved, costs.slots)
    return counters, records, metric


def _metric(state: Mapping[str, Any], costs: HeadCosts) -> Metric:
    rank = checked_integer("the rank", len(state["strengths"]), 0, min(costs.rank, MOST_RANK))
    return Metric(
        checked_integer("the exponent", state["exponent"], LOWEST_EXPONENT, HIGHEST_EXPONENT),
        _array(state, "centre", np.int16, (costs.features,), -LARGEST_CENTRE, LARGEST_CENTRE),
        _array(state, "directions", np.int8, (rank, costs.features)),
        _array(state, "strengths", np.float32, (rank,), 0, 1),
        *_array(state, "scales", np.float32, (3,), 0, LARGEST_SCALE),
    )


def _array(
    state: Mapping[str, Any],
    name: str,
    kind: type,
    shape: tuple[int, ...],
    lowest: float = -np.inf,
    highest: float = np.inf,
) -> NDArray[Any]:
    array = state[name]
    if not isinstance(array, np.ndarray) or array.dtype != kind or array.shape != shape:
        raise ValueError(f"{name} is not {np.dtype(kind)} of shape {shape}")
    if not ((array >= lowest) & (array <= highest)).all():
        raise ValueError(f"{name} is out of range")
    return array.copy()
