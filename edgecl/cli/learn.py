"""`edgecl learn`: creates a learner, or teaches a saved one more."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from edgecl.cli.request import chosen_settings, chosen_shape, make_request, read_data, read_data_for
from edgecl.cli.text import Result, some_of, table
from edgecl.data.dataset import Dataset
from edgecl.data.labels import checked_labels
from edgecl.errors import InputError
from edgecl.evaluation.run import stream
from edgecl.evaluation.summary import learner_gauges, recipe_in_words
from edgecl.learner.engines import check_accelerator
from edgecl.learner.health import warnings_about
from edgecl.learner.learner import Learner, load
from edgecl.recipe.fields import AUTO
from edgecl.support.files import blamed_on, held_for_change, weights_name
from edgecl.support.progress import progress_bar
from edgecl.support.resume import forget

SPARE_CLASSES = 10


def main(options: Namespace) -> Result:
    check_accelerator(options.accelerator)
    with held_for_change(options.state):
        before = _version_of(options.state)
        try:
            return _learn(options)
        except KeyboardInterrupt:
            left = "it is as it was" if _version_of(options.state) == before else "it was saved already"
            raise KeyboardInterrupt(f"{options.state}: interrupted; {left}") from None


def _version_of(path: Path) -> int | None:
    """The file's inode, which changes with each save; None if there is no file."""
    return path.stat().st_ino if path.exists() else None


def _learn(options: Namespace) -> Result:
    learner, data = _resume(options) if options.state.exists() else _create(options)
    known, trained = len(learner.classes), learner.view.counters.images_trained
    recipe, unfinished = learner.view.recipe, options.state.with_name(f"{options.state.name}.unfinished")
    with blamed_on(options.data):
        labels = checked_labels(data.classes, len(data.classes), learner.classes)
    if options.base or recipe.needs_tasks:
        how = {"base": options.base, "resume": unfinished, "accelerator": options.accelerator}
        learner.learn_task(data.train.images, data.names(data.train.labels), progress=True, **how)
    else:
        learner.view.precheck.check_stream(labels)
        with progress_bar(len(data.train), shown=True) as bar:
            stream(learner, data, data.train, bar)
            learner.flush()
    if options.rehearse:
        learner.rehearse()
    learner.save(options.state)
    if recipe.condenses:
        forget(unfinished)

    usage, added = learner.usage(), learner.classes[known:]
    room = "" if learner.view.limits.ram_bytes is None else f" of at most {learner.view.costs.outputs}"
    rows = [
        (
            "learned",
            f"{len(data.train):,} images; trained on {learner.view.counters.images_trained - trained:,}",
        ),
        ("classes", f"{len(learner.classes)}{room}" + (f"; new: {some_of(added)}" if added else "")),
        ("recipe", recipe_in_words(recipe)),
        *((gauge.name, gauge.text) for gauge in learner_gauges(learner)),
        ("wrote", str(options.state)),
    ]
    result = {
        "images": len(data.train),
        "classes": learner.classes,
        "new_classes": added,
        "usage": asdict(usage),
    }
    warnings = warnings_about(learner.view, data.train.images, data.names(data.train.labels))
    return Result(result | {"warnings": warnings}, table(rows, "<<"), warnings=warnings)


def _create(options: Namespace) -> tuple[Learner, Dataset]:
    seed, settings = options.seed or 0, chosen_settings(options)
    data = read_data(options, chosen_shape(options), seed)
    request = make_request(
        options, settings, data.shape, options.max_classes or len(data.classes) + SPARE_CLASSES
    )
    recipe = request.fit().recipe.as_dict()
    return Learner(
        data.shape, request.classes, seed, limits=request.limits, recipe=recipe, engine=options.engine
    ), data


def _resume(options: Namespace) -> tuple[Learner, Dataset]:
    learner = load(options.state, options.engine)
    _refuse_changes(options, learner)
    seed = learner.view.seed + learner.view.counters.images_received
    return learner, read_data_for(learner.input_shape, options.state, options.data, seed)


def _refuse_changes(options: Namespace, learner: Learner) -> None:
    """Refuses options that differ from those the learner was made with, since they would be ignored."""
    settings, outputs, limits = (
        dict(chosen_settings(options)),
        learner.view.costs.outputs,
        learner.view.limits,
    )
    if settings.get("model") == AUTO:
        del settings["model"]
    if "pretrained" in settings:
        settings["pretrained"] = weights_name(settings["pretrained"])
    if "method" in settings:
        settings.setdefault("prior", False)  # a named method brings all of its losses
    asked = settings | {
        "--input": options.input,
        "--seed": options.seed,
        "--max-classes": options.max_classes,
    }
    stored = learner.recipe | {
        "--input": learner.input_shape,
        "--seed": learner.view.seed,
        "--max-classes": outputs,
    }
    if limits.ram_bytes is None and (options.max_classes or 0) <= outputs:
        del asked["--max-classes"]  # it may have grown since

    # A limit that is not given again stays as it is.
    again = Namespace(**vars(options))
    if options.buffer is None and options.buffer_examples is None:
        again.buffer, again.buffer_examples = limits.buffer_bytes, limits.buffer_examples
    asked |= asdict(make_request(again, learner.recipe, learner.input_shape, outputs).limits)
    stored |= asdict(limits)
    for name, value in asked.items():
        if value is not None and value != stored[name]:
            has = "none" if stored[name] is None else stored[name]
            raise InputError(f"{options.state}: its {name} is {has}, and cannot be changed to {value}")
