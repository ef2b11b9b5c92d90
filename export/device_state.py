"""Reading what a device has learned back into a learner."""

import struct
from collections.abc import Mapping, Sequence

from edgecl.data.labels import Label
from edgecl.engines.c.checkpoint import Found, decode_checkpoint, unchanging_parts
from edgecl.engines.c.labels import named
from edgecl.errors import InputError
from edgecl.learner.learner import Learner, learner_from
from edgecl.models.networks import MOST_CLASSES


def learned_on_device(
    exported: Learner, found: Found, names: Sequence[Label] | Mapping[int, Label] = ()
) -> Learner:
    """The learner in a checkpoint. `names` are for its new classes: by label, or from the lowest free one."""
    view, known, outputs = exported.view, exported.classes, found.head.outputs
    try:
        if not view.costs.outputs <= outputs <= MOST_CLASSES:
            raise ValueError(f"{outputs} outputs")
        costs, state = view.costs.with_outputs(outputs), view.state()
        learned, labels = decode_checkpoint(costs, unchanging_parts(costs, state), found.body)
        if (
            len(set(labels)) != len(labels)
            or len(labels) < len(known)
            or not set(labels) <= set(range(outputs))
        ):
            raise ValueError("its labels are not those of its outputs")
        if not isinstance(names, Mapping):
            free = sorted(set(range(outputs)).difference(labels[: len(known)]))
            names = dict(zip(free, names, strict=False))
        own = {"outputs": outputs, "classes": named(labels, known, names), "device_labels": labels}
        state |= learned | {"learner": state["learner"] | learned["learner"] | own}
        state["plan"]["in_c"] |= (
            outputs > view.costs.outputs
        )  # PyTorch may have no room for the added outputs
        learner = learner_from(state, view.engine.name)
        if max([*learner.view.memory.classes(), *state["learner"]["waiting_outputs"]], default=-1) >= len(
            labels
        ):
            raise ValueError("an example has no class")
    except InputError:
        raise
    except (LookupError, ValueError, OverflowError, OSError, struct.error) as error:
        raise InputError(f"the checkpoint's parts do not belong together ({error})") from error
    return learner
