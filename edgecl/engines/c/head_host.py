"""The C engine of a learner with a backbone: the library that goes on a device, run in this process."""

import ctypes
from dataclasses import replace

from edgecl.budget.backbone import BackbonePlan
from edgecl.engines.c.engine import check_status
from edgecl.engines.c.head_engine import CHeadEngine, model_source, numbered_export
from edgecl.engines.c.library import Library
from edgecl.engines.head import HeadState
from edgecl.support.interrupts import interrupts_held


class HostHeadEngine(CHeadEngine):
    """It has no flash, so its buffer is in RAM wherever the device's would be."""

    def __init__(self, plan: BackbonePlan, state: HeadState) -> None:
        head, macs = replace(plan.head, buffer_in_flash=False), plan.limits.macs_per_image
        super().__init__(plan, numbered_export(head, macs, state))
        self._library = library = Library(
            model_source(plan, self.export), {}, head.arena_bytes, with_backbone=True
        )
        size = ctypes.c_size_t(head.arena_bytes)
        check_status(
            "init", library.calls.edgecl_init(ctypes.byref(ctypes.c_void_p()), library.learner, size, None)
        )

    def call(self, name: str, argument: int = 0, data: bytes = b"") -> tuple[int, bytes]:
        head, label, written = self.plan.head, ctypes.c_uint32(), b""
        if name == "dump":
            with interrupts_held():  # an exception cannot pass through the C that calls back
                status, written = self._library.dump()
        else:
            floats = ctypes.create_string_buffer(4 * (head.features if name == "embed" else head.max_classes))
            arguments = {
                "embed": (data, floats),
                "learn": (data, argument),
                "learn_features": (data, argument),
                "predict_features": (data, ctypes.byref(label), None, floats),
                "predict_known_features": (data, ctypes.byref(label)),
                "undo": (argument,),
                "remove_class": (argument,),
                "flush": (),
            }[name]
            status = getattr(self._library.calls, f"edgecl_{name}")(self._library.learner, *arguments)
            written = floats.raw
        check_status(name, status)
        return label.value, written
