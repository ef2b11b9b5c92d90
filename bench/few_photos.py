"""Learning from a few real photos with a backbone, with the C library doing the learning."""

import shutil
import tempfile
import zipfile
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import edgecl
from bench.baseline import baseline_accuracy
from bench.efficiency import played
from bench.table import Case, Figures, Measured, Table, accuracy_cell
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.units import BINARY, COUNTS, show
from edgecl.data.images import fit_photo, show_shape
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.learner.backbone_view import BackboneView

SETS, DRAWS = ("grocery", "signs", "flowers"), 3
SMALL = {"ram": "128KiB", "program_flash": "512KiB", "buffer": "512KB", "macs": "20M"}
LARGE = {"ram": "512KiB", "program_flash": "1.5MiB", "buffer": "1MB", "macs": "60M"}
SMALL_OPTIONS = " ".join(f"--{name.replace('_', '-')} {size}" for name, size in SMALL.items())
ROWS: dict[str, dict[str, Any]] = {
    "128KiB of RAM, 512KiB of weights and code, 512KB of buffer, 20M MACs": {"limits": SMALL},
    "512KiB, 1.5MiB, 1MB, 60M": {"limits": LARGE},
    "The first row with a 50KB buffer, ESS": {"limits": SMALL | {"buffer": "50KB"}},
    "The same, balanced selection": {"limits": SMALL | {"buffer": "50KB"}, "select": "balanced"},
    "MobileNetV1 0.25 at 96, and a trained dense layer": {"baseline": True},
}
BASELINE_FILE = "models/mobilenet_v1_0.25_128_quant.tflite"

Photos = tuple[NDArray[np.uint8], NDArray[np.intp]]  # images (N, H, W, 3), and their classes' numbers


@lru_cache(maxsize=2 * len(SETS))
def photos_of(folder: Path, name: str, part: str, shape: tuple[int, int, int]) -> Photos:
    with zipfile.ZipFile(folder / f"{name}.zip") as archive:
        files = sorted(each for each in archive.namelist() if each.endswith(".jpg"))
        classes = sorted({each.split("/")[1] for each in files})
        chosen = [each for each in files if each.startswith(f"{part}/")]
        images = np.stack([fit_photo(Image.open(archive.open(each)), shape) for each in chosen])
    return images, np.array([classes.index(each.split("/")[1]) for each in chosen])


def drawn_rows(labels: NDArray[np.intp], photos: int, draw: int) -> list[NDArray[np.intp]]:
    """The rows to teach of each class, in a drawn order of the classes. A small class keeps what it has."""
    generator = np.random.default_rng(draw)
    order = generator.permutation(labels.max() + 1)
    return [generator.permutation(np.flatnonzero(labels == label))[:photos] for label in order]


def new_learner(folder: Path, name: str, settings: dict[str, Any], seed: int) -> edgecl.Learner:
    classes = int(photos_of(folder, name, "test", (3, 8, 8))[1].max()) + 1
    recipe, limits = {"select": settings.get("select", "ess")}, edgecl.Limits(**settings["limits"])
    return edgecl.Learner(
        max_classes=classes, seed=seed, limits=limits, recipe=recipe, backbone="auto", engine="c"
    )


def teach(learner: edgecl.Learner, train: Photos, lessons: list[NDArray[np.intp]]) -> None:
    """Teaches one class after another, with a flush after each."""
    for rows in lessons:
        learner.learn(train[0][rows], train[1][rows])
        learner.flush()


def accuracy_on_each_set(folder: Path, settings: dict[str, Any], seed: int) -> Figures:
    accuracies, used = [], list[Figures]()
    for name in SETS:
        learner = None if settings.get("baseline") else new_learner(folder, name, settings, seed)
        shape = learner.input_shape if learner else (3, 96, 96)
        train, test = (photos_of(folder, name, part, shape) for part in ("train", "test"))
        lessons = drawn_rows(train[1], settings["photos"], seed)
        if learner:
            teach(learner, train, lessons)
            accuracies.append(float(np.mean(learner.predict(test[0]) == test[1])))
            used.append(_used(learner))
        else:
            rows = np.concatenate(lessons)
            network = folder.parent / BASELINE_FILE
            accuracies.append(baseline_accuracy(train[0][rows], train[1][rows], *test, seed, network))
    costliest = max(used, key=lambda each: each["macs_per_image"], default={})
    return {"accuracy": round(fmean(accuracies), 4), "sets": np.round(accuracies, 4).tolist()} | costliest


def _used(learner: edgecl.Learner) -> Figures:
    view, usage = learner.view, learner.usage()
    assert isinstance(view, BackboneView)
    return {
        "network": f"{view.recipe.backbone_cut} at {show_shape(view.input_shape[1:])}",
        "ram_bytes": usage.ram_bytes,
        "program_bytes": sum(view.plan.program_flash().values()),
        "macs_per_image": usage.macs_total // view.counters.images_received,
    }


def lay_out_accuracy(measured: Measured) -> list[list[str]]:
    rows = [["", "10 photos a class", "50", "by set, with 10", "with 50", "RAM", "weights and code", "MACs"]]
    for (case, ten), (_, fifty) in zip(measured[::2], measured[1::2], strict=True):
        by_set = [
            ", ".join(f"{100 * mean:.1f}" for mean in np.mean([run["sets"] for run in runs], axis=0))
            for runs in (ten, fifty)
            if runs
        ]
        costs = [
            show(max(run[name] for run in ten + fifty), units) if ten and name in ten[0] else ""
            for name, units in (("ram_bytes", BINARY), ("program_bytes", BINARY), ("macs_per_image", COUNTS))
        ]
        rows.append([case.row, accuracy_cell(ten), accuracy_cell(fifty), *[*by_set, "", ""][:2], *costs])
    return rows


def refusals(folder: Path, settings: dict[str, Any], seed: int) -> Figures:
    """The shares of photos called unknown: of the taught set, of the other sets, and of untaught classes."""
    shares: dict[str, list[float]] = {"known": [], "foreign": [], "untaught": []}
    for name in SETS:
        learner = new_learner(folder, name, settings, seed)
        train = photos_of(folder, name, "train", learner.input_shape)
        lessons, (images, labels) = (
            drawn_rows(train[1], settings["photos"], seed),
            _tested(folder, name, learner),
        )
        teach(learner, train, lessons[: (half := -(-len(lessons) // 2))])
        shares["untaught"].append(_refused(learner, images[~np.isin(labels, learner.classes)]))
        teach(learner, train, lessons[half:])
        for other in SETS:
            refused = _refused(learner, _tested(folder, other, learner)[0])
            shares["known" if other == name else "foreign"].append(refused)
    return {kind: round(fmean(each), 4) for kind, each in shares.items()}


def _tested(folder: Path, name: str, learner: edgecl.Learner) -> Photos:
    return photos_of(folder, name, "test", learner.input_shape)


def _refused(learner: edgecl.Learner, images: NDArray[np.uint8]) -> float:
    return fmean(label is None for label in learner.predict(images, reject_unknown=True))


def small_class_recall(folder: Path, settings: dict[str, Any], seed: int) -> Figures:
    """The recall of a class of 5 photos beside classes of 5, and of 100. Each class takes a turn."""
    recalls: dict[int, list[float]] = {5: [], 100: []}
    for name in ("signs", "flowers"):  # which have 100 photos of every class
        learner = new_learner(folder, name, settings, seed)
        (train, labels), (test, truth) = (
            (learner.embed(images), classes)
            for images, classes in (
                photos_of(folder, name, part, learner.input_shape) for part in ("train", "test")
            )
        )
        limits = edgecl.Limits(**settings["limits"])
        request = BackboneRequest(learner.recipe, None, learner.view.max_classes, **limits.arguments())
        lessons = drawn_rows(labels, 100, seed)
        for others, small in ((others, small) for others in recalls for small in lessons):
            head = HeadLearner(request.fit().head, limits.macs_per_image)
            for output, rows in enumerate(
                [small[:5], *(rows[:others] for rows in lessons if rows is not small)]
            ):
                head.learn(train[rows], [output] * len(rows))
            head.flush()
            recalls[others].append(
                float(np.mean(head.logits(test[truth == labels[small[0]]]).argmax(axis=1) == 0))
            )
    return {f"beside {others}": round(fmean(each), 4) for others, each in recalls.items()}


def lay_out_figures(columns: dict[str, str]) -> Any:
    def lay_out(measured: Measured) -> list[list[str]]:
        rows = ([case.row, *(accuracy_cell(runs, name) for name in columns)] for case, runs in measured)
        return [["", *columns.values()], *rows]

    return lay_out


def report_of(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """The figures of one `edgecl run` or `edgecl simulate`."""
    with tempfile.TemporaryDirectory() as folder:
        if "set" in settings:
            shutil.unpack_archive(path / f"{settings['set']}.zip", path := Path(folder))
        command, options = settings["command"].split(maxsplit=1)
        report, _ = played(command, path, options, seed)
    figures: Figures = {name: report["metrics"][name] for name in ("SSS", "CE", "MS")} | report["used"]
    return {**figures, **report["timing"]} | {"accuracy": report["metrics"]["final_accuracy"]}


def lay_out_cifar(measured: Measured) -> list[list[str]]:
    rows = [["Pretrained", "accuracy", "SSS", "CE", "MS", "RAM", "MACs an image"]]
    for case, runs in measured:
        cells = [f"{fmean(run[name] for run in runs):.3f}" for name in ("SSS", "CE", "MS") if runs]
        if runs:
            cells += [
                show(runs[0]["ram_bytes"], BINARY),
                show(max(run["macs_per_image"] for run in runs), COUNTS),
            ]
        rows.append([case.row, accuracy_cell(runs), *(cells or [""] * 5)])
    return rows


def lay_out_teaching(measured: Measured) -> list[list[str]]:
    rows = [["Core", "instructions a MAC", "MACs a photo"]]
    for case, runs in measured:
        cells = [[f"{run['instructions_per_mac']:.2f}", show(run["macs_per_image"], COUNTS)] for run in runs]
        rows.append([case.row, *(cells[0] if runs else ["not run", ""])])
    return rows


FEW_PHOTOS = Table(
    "a backbone on 10 and 50 real photos a class, beside MobileNetV1",
    [
        Case(row, settings | {"photos": photos}, DRAWS, str(photos))
        for row, settings in ROWS.items()
        for photos in (10, 50)
    ],
    accuracy_on_each_set,
    lay_out_accuracy,
    "photos",
)
UNKNOWN = Table(
    "the share of photos that a backbone's head calls unknown",
    [Case("Called unknown", {"limits": SMALL, "photos": 20}, DRAWS)],
    refusals,
    lay_out_figures(
        {"known": "taught classes", "foreign": "another set", "untaught": "untaught classes of the set"}
    ),
    "photos",
)
SMALL_CLASS = Table(
    "the recall of a class of 5 photos beside larger ones",
    [Case("Recall of a class of 5", {"limits": SMALL}, DRAWS)],
    small_class_recall,
    lay_out_figures({"beside 5": "beside classes of 5", "beside 100": "beside classes of 100"}),
    "photos",
)
CIFAR_RUN = f"run --backbone auto --engine c {SMALL_OPTIONS}"
PRETRAINED_CIFAR = Table(
    "Split CIFAR-10 with a backbone",
    [
        Case(
            "50 images a class; 2,000 test images",
            {"command": f"{CIFAR_RUN} --per-class 50 --test-per-class 200"},
            3,
        ),
        Case("All 50,000 images; 10,000 test images", {"command": CIFAR_RUN}),
    ],
    report_of,
    lay_out_cifar,
)
TEACH = "simulate --backbone mobilenetv3-small --qemu --per-class 10 --test-per-class 1 --tasks 1"
TEACHING = Table(
    "the instructions that teaching photos takes under QEMU",
    [
        Case(core, {"command": f"{TEACH} --core {core}", "set": "flowers"})
        for core in ("m4f", "m33", "m7", "m55", "rv32")
    ],
    report_of,
    lay_out_teaching,
    "photos",
)
