"""What the engines on the C library's backbone learner share, in this process or on a simulated board."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.backbone import BackbonePlan, activation_bytes
from edgecl.budget.head import HeadCosts
from edgecl.buffer.embeddings import record_type
from edgecl.data.labels import Label
from edgecl.engines import C
from edgecl.engines.c.head_dump import HeadExport, Learned
from edgecl.engines.c.head_tables import EMBED, head_source
from edgecl.engines.c.labels import with_labels
from edgecl.engines.c.network_tables import network_source
from edgecl.engines.head import Batch, Floats, HeadState, Inputs
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.models.backbones.int8 import Int8Network
from edgecl.support.interrupts import interrupts_held

UNKNOWN = 0xFFFFFFFF  # EDGECL_UNKNOWN

ENLARGE_AND_EMBED = """\
#include "enlarge.h"
#include "network.h"

static bool embed(
    const uint8_t *image, uint8_t *scratch, float *features, ecl_network_progress *progress,
    ecl_allowance *allowance) {{
    uint8_t *enlarged = scratch + {at}u;
    if (!progress->has_input) {{
        if (!ecl_take(allowance, ECL_WHOLE_CALL)) return false;
        ecl_enlarge(image, {shape[0]}u, {shape[1]}u, {shape[2]}u, {factor}u, enlarged);
        progress->has_input = true;
    }}
    return ecl_network_advance(&ecl_backbone, enlarged, scratch, features, progress, allowance);
}}
"""


def model_source(plan: BackbonePlan, export: HeadExport) -> str:
    """model.c: the head's tables and state, and the network if there is one."""
    backbone = plan.backbone
    backbone.check_runs_in_c()
    if not isinstance(backbone.network, Int8Network):
        return head_source(export, with_network=False)
    sizes = {"at": activation_bytes(backbone), "shape": backbone.input_shape, "factor": backbone.enlarge}
    embed = ENLARGE_AND_EMBED.format(**sizes) if backbone.enlarge > 1 else EMBED
    return "\n".join([head_source(export, True, embed), network_source(backbone.network)])


def numbered_export(head: HeadCosts, macs: int | None, state: HeadState) -> HeadExport:
    """A state for the library, in which each class's label is its output and no class has a name."""
    learner = HeadLearner(
        head, macs, state=state
    )  # it checks the state, and solves the head as a restart does
    return HeadExport(head, macs, learner.state(), range(learner.classes))


class CHeadEngine(ABC):
    """A `HeadEngine`, whose calls are described there. The library knows a class by a label that stays."""

    name = C

    def __init__(self, plan: BackbonePlan, export: HeadExport) -> None:
        self.plan, self.export = plan, export
        self.labels = list(export.labels)  # of each output

    @abstractmethod
    def call(self, name: str, argument: int = 0, data: bytes = b"") -> tuple[int, bytes]:
        """Makes the call `edgecl_<name>`. Gives the label that it predicted, and the bytes that it wrote."""

    @property
    def classes(self) -> int:
        return len(self.labels)

    def embed(self, batch: Batch) -> Floats:
        return self._floats("embed", batch) if self.plan.backbone.network else batch

    def learn(self, inputs: Inputs, outputs: Sequence[int], names: Sequence[Label]) -> None:
        labels = with_labels(self.labels, names[self.classes :], self.plan.head.max_classes)
        with interrupts_held() as interrupted:
            for each, output in zip(inputs, outputs, strict=True):
                if interrupted:
                    break
                self.call(
                    "learn" if self.plan.backbone.network else "learn_features",
                    labels[output],
                    each.tobytes(),
                )
                self.labels += labels[self.classes : output + 1]

    def flush(self) -> None:
        self.call("flush")

    def undo(self, images: int) -> list[int]:
        self.call("undo", images)
        before, left = self.labels, self._learned().labels
        self.labels = [label for label in before if label in left]
        return [output for output, label in enumerate(before) if label not in left]

    def remove_class(self, output: int) -> None:
        self.call("remove_class", self.labels[output])
        del self.labels[output]

    def logits(self, features: Floats) -> Floats:
        return self._floats("predict_features", features)[:, self.labels]

    def known(self, features: Floats) -> NDArray[np.bool_]:
        answers = (self.call("predict_known_features", 0, each.tobytes())[0] for each in features)
        return np.array([label != UNKNOWN for label in answers])

    def state(self) -> HeadState:
        learned = self._learned()
        records = learned.state["records"].view(record_type(self.plan.head.features))
        output_of = {label: output for output, label in enumerate(self.labels)}
        records["output"] = np.array([output_of[label] for label in learned.labels], int)[records["output"]]
        return learned.state

    def _learned(self) -> Learned:
        return self.export.read_dump(self.call("dump")[1])

    def _floats(self, name: str, batch: Batch) -> Floats:
        return np.stack([np.frombuffer(self.call(name, 0, each.tobytes())[1], "<f4") for each in batch])
