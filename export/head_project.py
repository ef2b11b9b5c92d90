"""The firmware folder of a learner with a backbone, and reading back what a device has learned with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.devices import SECTOR_BYTES, Device
from edgecl.budget.head import STACK_BYTES
from edgecl.data.depth import Levels
from edgecl.data.labels import Label, checked_labels
from edgecl.data.preprocessing import make_test_image, make_test_ppm
from edgecl.engines.c.head_dump import HeadExport, Learned
from edgecl.engines.c.head_engine import model_source
from edgecl.engines.c.head_tables import head_header
from edgecl.engines.c.labels import with_labels
from edgecl.engines.c.sections import model_file, section_macros
from edgecl.engines.c.toolchain import MODEL_HEADER, MODEL_SOURCE, library_files
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.errors import InputError
from edgecl.learner.backbone_view import BackboneView
from edgecl.learner.learner import Learner, learner_from

NETWORK_FILES = ("src/int8_", "src/network.c", "src/enlarge.")


@dataclass(frozen=True)
class HeadProject:
    """One export. It has the sizes of a `CProject`, under the same names."""

    plan: BackbonePlan
    export: HeadExport
    device: Device | None
    levels: Levels | None = None

    with_backbone = True
    stack_bytes = STACK_BYTES

    @property
    def sector(self) -> int:
        return self.device.sector if self.device else SECTOR_BYTES

    @property
    def labels(self) -> list[int]:
        return list(self.export.labels)

    @property
    def max_classes(self) -> int:
        return self.plan.head.max_classes

    @property
    def arena_bytes(self) -> int:
        return self.plan.head.arena_bytes

    @property
    def buffer_ram(self) -> int:
        return self.plan.head.buffer_ram

    @property
    def buffer_in_flash(self) -> bool:
        return self.plan.head.buffer_in_flash

    @property
    def ram(self) -> dict[str, int]:
        return self.plan.ram

    @property
    def allowed_bytes(self) -> int | None:
        """What the RAM limit leaves for the arena and the stack."""
        limit, plan = self.plan.limits.ram_bytes, self.plan
        return None if limit is None else limit - (plan.ram_bytes - plan.head.ram_bytes) + self.buffer_ram

    @cached_property
    def flash(self) -> dict[str, int]:
        return self.plan.flash(self.sector, len(self.export.state["records"]))

    @property
    def flash_when_full(self) -> dict[str, int]:
        return self.plan.flash(self.sector, self.plan.head.slots)

    @property
    def constant_bytes(self) -> int:
        return self.flash["exported state"] + self.plan.backbone.weight_bytes

    @property
    def region_bytes(self) -> int:
        """EDGECL_FLASH_BYTES: the least flash that the library writes."""
        return sum(self.plan.head.data_flash(self.sector).values())

    def generated(self) -> dict[str, bytes]:
        backbone, export, logits = self.plan.backbone, self.export, []
        shape = backbone.input_shape if backbone.network else None
        if shape and export.labels:
            head = HeadLearner(export.costs, export.macs, state=export.state)
            logits = head.logits(backbone.embed(make_test_image(shape)[None]))[0].tolist()
        header = head_header(export, shape, logits, section_macros(self.device), self.levels)
        source = model_file(model_source(self.plan, export), self.device)
        return {MODEL_HEADER: header.encode(), MODEL_SOURCE: source.encode()}

    def files(self) -> dict[str, bytes]:
        """The contents of all files, by their paths in the folder."""
        backbone = self.plan.backbone
        files = {
            name: path.read_bytes()
            for name, path in library_files(with_backbone=True).items()
            if backbone.network or not name.startswith(NETWORK_FILES)
        }
        photo = {"test_photo.ppm": make_test_ppm(backbone.input_shape)} if backbone.network else {}
        return files | self.generated() | photo


def export_of(view: BackboneView) -> HeadExport:
    """The learner as it goes into firmware."""
    plan, used = view.plan, view.used_labels
    labels = with_labels(used, view.classes[len(used) :], view.max_classes)
    macs = view.limits.macs_per_image
    return HeadExport(plan.head, macs, view.head_state, labels, view.classes, plan.backbone.checksum)


def head_project(learner: Learner, device: Device | None) -> HeadProject:
    """The export of a learner that `fitted_for_export` gave."""
    view = learner.view
    assert isinstance(view, BackboneView)
    return HeadProject(view.plan, export_of(view), device, view.levels)


def fitted_for_export(view: BackboneView, request: BackboneRequest) -> Learner:
    """The learner with the firmware's limits and classes. Its head is made smaller only if it must be."""
    own, examples = view.plan, view.counters.examples
    own.backbone.check_runs_in_c()
    if request.classes < view.max_classes:
        raise InputError(f"--max-classes: the learner has {view.max_classes} outputs, and cannot lose any")
    plan = request.plan_for(own.recipe, own.backbone, is_new=False)
    if not request.device:
        plan = replace(plan, head=replace(plan.head, buffer_in_flash=own.head.buffer_in_flash))
    same = replace(plan, head=replace(plan.head, rank=own.head.rank, block=own.head.block))
    if same.ram_bytes <= (plan.limits.ram_bytes or same.ram_bytes):
        plan = same
    if needed := request.flash_shortfall(plan.flash(request.sector, examples)):
        raise request.refusal(plan, needed, f"this learner, with its {examples:,} photos,")
    state = view.state() | plan.state()
    state["learner"]["device_labels"] = with_labels(
        view.used_labels, view.classes[len(view.used_labels) :], request.classes
    )
    return learner_from(state, view.engine.name)


def learned_with_backbone(view: BackboneView, learned: Learned, names: Sequence[Label]) -> Learner:
    """The learner that a device holds. `names` are for the labels that were free, from the lowest on.

    A name given here wins over one that the device gave.
    """
    exported = dict(zip(export_of(view).labels, view.classes, strict=True))
    free = [label for label in range(view.max_classes) if label not in exported]
    named = learned.names | dict(zip(free, names, strict=False))
    kinds = {type(name) for name in [*view.classes, *named.values()]}
    kind = str if str in kinds else int  # a device's names are text, and a learner's labels are of one kind
    classes: list[Label] = [kind(named.get(label, label)) for label in learned.labels]
    if twice := next((repr(name) for name in classes if classes.count(name) > 1), ""):
        raise InputError(f"two of its classes would be called {twice}; name the new ones with --names")
    state = view.state() | {"head": learned.state}
    state["learner"] |= {
        "classes": checked_labels(classes, len(classes), []),
        "device_labels": learned.labels,
    }
    return learner_from(state, view.engine.name)
