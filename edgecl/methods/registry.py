"""The comparison methods by name: where each is written, what it suits, and its defaults.

Neither a method nor its costs are loaded until a recipe names it.
"""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

ANY = ("class", "domain", "task")
OF_NEW_CLASSES = "it sets new classes beside old ones in one answer"
TOLD_THE_TASK = "it must be told which task an image is from"
OWN_OUTPUTS = "each task needs classes of its own"


@dataclass(frozen=True)
class Method:
    family: str
    place: str  # module.Class in the family's package; its costs have the class' name in budget/extras
    scenarios: tuple[str, ...] = ANY
    because: str = ""  # why it suits no other
    defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def offline(self) -> bool:
        return "epochs" in self.defaults

    def trainer(self) -> Any:
        module, name = self.place.split(".")
        package = f"edgecl.methods.{'selection' if module in ('gss', 'herding') else self.family}"
        return getattr(import_module(f"{package}.{module}"), name)

    def costs(self) -> Any:
        return getattr(import_module(f"edgecl.budget.extras.{self.family}"), self.place.split(".")[1])


def _rehearsal(place: str, scenarios: tuple[str, ...] = ANY, because: str = "", **defaults: Any) -> Method:
    return Method("rehearsal", place, scenarios, because, defaults)


def _regulariser(place: str, **defaults: Any) -> Method:
    return Method("regularisation", place, defaults={"epochs": 2} | defaults)


def _isolation(place: str, finds_task: bool = False, **defaults: Any) -> Method:
    scenarios, because = (("class", "task"), OWN_OUTPUTS) if finds_task else (("task",), TOLD_THE_TASK)
    return Method("isolation", place, scenarios, because, {"epochs": 4, "average": 0} | defaults)


COMPARISONS = {
    "mir": _rehearsal("mir.Mir", select="reservoir"),
    "aser": _rehearsal("aser.Aser", select="aser"),
    "agem": _rehearsal("gem.AveragedGem", select="balanced", whiten=False),
    "gem": _rehearsal("gem.Gem", ("class", "task"), OWN_OUTPUTS, select="balanced", epochs=1, strength=0.5),
    "icarl": _rehearsal("icarl.Icarl", ("class",), OF_NEW_CLASSES, select="herding", epochs=2, distill=1.0),
    "bic": _rehearsal("bic.Bic", ("class",), OF_NEW_CLASSES, select="balanced", epochs=2),
    "bsil": _rehearsal("bsil.Bsil", ("class",), OF_NEW_CLASSES, select="balanced", epochs=2),
    "ewc": _regulariser("ewc.Ewc", strength=100.0, candidates=200),
    "si": _regulariser("si.Si", strength=10.0),
    "lwf": _regulariser("lwf.Lwf", distill=4.0),
    "sync": _regulariser("sync.Sync", sync=0.1),
    "pnn": _isolation("pnn.Pnn"),
    "piggyback": _isolation("piggyback.Piggyback"),
    "packnet": _isolation("packnet.PackNet"),
    "cpg": _isolation("cpg.Cpg"),
    "hat": _isolation("hat.Hat", strength=0.75),
    "tfm": _isolation("tfm.Tfm"),
    "gating": _isolation("gating.Gating", finds_task=True, strength=0.1, select="balanced", candidates=200),
    "condconv": _isolation("condconv.CondConv", finds_task=True),
    "rmn": _isolation("rmn.Rmn", finds_task=True),
}
# The selections that run the network. Their trainer is a Chooser, and goes with any method.
CHOOSERS = {
    "gss": _rehearsal("gss.Gss"),
    "aser": _rehearsal("aser.AserUpdate"),
    "herding": _rehearsal("herding.Herding", epochs=1, candidates=500),
}
WITH_TEACHER = ("distill", "dpncl", "icarl", "bic", "bsil", "lwf")
BRANCHING = ("pnn", "gating", "condconv")  # each task has a network of another shape
