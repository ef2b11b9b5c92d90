"""`edgecl simulate`: as `run`, with the exported C learning on a simulated board."""

import sys
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.cores import CORES
from edgecl.budget.devices import Device, find_device
from edgecl.budget.units import COUNTS, show
from edgecl.cli import running
from edgecl.cli.export_c import room_warnings
from edgecl.cli.parser import RECIPE_FLAGS
from edgecl.cli.reading import outlined
from edgecl.cli.request import (
    AnyRequest,
    backbone_request_for_saved,
    chosen_settings,
    read_data_for,
    request_for_saved,
)
from edgecl.cli.starting import backbone_learner, read_and_request
from edgecl.cli.text import Result
from edgecl.data.dataset import Dataset
from edgecl.data.labels import checked_labels
from edgecl.data.streams import Scenario
from edgecl.engines import C
from edgecl.engines.c.toolchain import Toolchain, host_toolchain
from edgecl.errors import DoesNotFit, InputError
from edgecl.evaluation.over_time import ScoresOverTime
from edgecl.evaluation.report import make_report
from edgecl.evaluation.run import run_tasks
from edgecl.export.c_project import CProject, plan_project
from edgecl.export.head_project import fitted_for_export
from edgecl.firmware_sim.build import toolchain_for
from edgecl.firmware_sim.figures import USUAL_IMAGES_PER_SECOND, device_figures, lasting_interval
from edgecl.firmware_sim.firmware import BoardEngine, Simulation, on_board
from edgecl.firmware_sim.head_board import BoardHeadEngine, on_head_board
from edgecl.learner.backbone_view import BackboneView
from edgecl.learner.engines import check_accelerator
from edgecl.learner.learner import Learner, adopt_levels, learner_from, load, planned_learner
from edgecl.learner.request import Request
from edgecl.support.files import blamed_on, check_is_not
from edgecl.support.state import State

FIXED_BY_STATE = (*RECIPE_FLAGS, "preset", "config", "set", "input", "buffer", "buffer_examples", "macs")
USUAL_CORE = "m7"
EMULATED_MACS_PER_SECOND = 50e6  # roughly, and only to warn of a long wait

Start = tuple[Learner, AnyRequest, Scenario, dict[str, Any]]


def main(options: Namespace) -> Result:
    running.check_results_writable(options)
    check_accelerator(options.accelerator)
    learner, request, scenario, stream = _saved(options) if options.state else _new(options)
    adopt_levels(learner, scenario.data.levels)
    toolchain = _toolchain(options, request.device)
    images = scenario.images - len(scenario.tasks[0].train) * scenario.base
    if toolchain.core:
        _warn_if_slow(learner, scenario, images, options.score_every)
    rate = options.images_per_second or USUAL_IMAGES_PER_SECOND
    cuts = Counter(Random(options.seed or 0).choices(range(1, images + 1), k=options.power_cuts))
    before, trained = learner.usage(), learner.view.counters.images_trained
    if isinstance(request, BackboneRequest):
        simulated = on_head_board(learner, request.device, toolchain, cuts)
    else:
        interval = options.checkpoint_every or lasting_interval(request.device, rate)
        export = partial(_exported, request, options.engine)
        if not scenario.base:  # export now, so that it has the firmware's outputs
            learner = export(learner.view.state()).learner
        simulated = on_board(learner, Simulation(export, toolchain, interval, cuts))
    try:
        over_time = options.score_every and ScoresOverTime(simulated, scenario, options.score_every)
        if not scenario.base:
            simulated.usage()  # builds it, so that a refusal comes before any progress bar
        how = {"resume": options.out / running.UNFINISHED, "accelerator": options.accelerator}
        stages = run_tasks(
            simulated, scenario, progress=True, rehearse=options.rehearse, over_time=over_time, **how
        )
        figures = device_figures(board := _board_of(simulated), rate)
        on_host = board.learned() if isinstance(board, BoardEngine) else None
        learner = on_host or learner_from(simulated.view.state(), options.engine)
    finally:
        _board_of(simulated).close()
    report = make_report(learner, scenario, stages, request.classes, stream, before, over_time) | figures
    report["config"]["engine"] = C
    report["used"]["images_trained"] -= trained
    running.write_results(options, learner, report, scenario, stages[-1])
    result = running.summary(options, learner, report, scenario)
    return replace(result, warnings=[*result.warnings, *room_warnings(options, board.project)])


def _exported(request: Request, engine: str, state: State) -> CProject:
    return plan_project(
        learner_from(state, engine), request.limits.ram_bytes, request.device, request.classes, request
    )


def _board_of(learner: Learner) -> BoardEngine | BoardHeadEngine:
    """The engine of a simulated learner. A base phase replaces it, so ask again after one."""
    engine = learner.view.engine
    assert isinstance(engine, BoardEngine | BoardHeadEngine)
    return engine


def _new(options: Namespace) -> Start:
    seed, settings = options.seed or 0, chosen_settings(options)

    def check(outline: Dataset, request: AnyRequest) -> None:
        _check_classes(options, len(outline.classes))
        running.check_fits(options, outline, request)

    data, request = read_and_request(options, settings, check, in_c=True)
    _check_classes(options, len(data.classes))
    scenario, stream = running.chosen_scenario(options, data, settings.get("scenario", "class"))
    if isinstance(request, BackboneRequest):
        (plan := request.fit()).backbone.check_runs_in_c()
        learner = backbone_learner(plan, seed, options.engine, scenario.tasks[0].train.images)
    else:
        learner = planned_learner(running.fitted(request, scenario), request.limits, seed, options.engine)
    return learner, request, scenario, stream


def _saved(options: Namespace) -> Start:
    if given := [name for name in FIXED_BY_STATE if getattr(options, name) not in (None, [])]:
        raise InputError(
            f"--{given[0].replace('_', '-')} cannot go with --state, which has its own recipe and buffer"
        )
    learner = load(options.state, options.engine)
    check_is_not(options.out / "learner.ecl", options.state, "the state file")
    if outline := outlined(options, learner.input_shape, learner):
        _, request, *_ = _going_on(options, learner, outline)
        if isinstance(request, Request):
            _exported(request, options.engine, learner.view.state())
    return _going_on(options, learner, read_data_for(learner, options, options.seed or 0))


def _going_on(options: Namespace, learner: Learner, data: Dataset) -> Start:
    with blamed_on(options.data or "the embedded sample"):
        classes = len({*learner.classes, *checked_labels(data.classes, len(data.classes), learner.classes)})
    _check_classes(options, classes)
    scenario, stream = running.chosen_scenario(options, data, learner.recipe["scenario"])
    _check_rate(learner, options.device and find_device(options.device), options.images_per_second)
    outputs = options.max_classes or max(classes, learner.view.max_classes)
    if isinstance(view := learner.view, BackboneView):
        request = backbone_request_for_saved(options, learner, outputs)
        return fitted_for_export(view, request), request, scenario, stream
    return learner, request_for_saved(options, learner, outputs), scenario, stream


def _check_classes(options: Namespace, classes: int) -> None:
    if (options.max_classes or classes) < classes:
        raise DoesNotFit(
            f"these labels need max_classes of at least {classes}, and the C library's head cannot grow",
            {"max_classes": classes},
        )


def _check_rate(learner: Learner, device: Device | None, images_per_second: float | None) -> None:
    if not (device and device.macs_per_second and images_per_second):
        return
    needed, limit = learner.view.macs_per_image, device.macs_per_second / images_per_second
    if needed > limit:
        raise DoesNotFit(
            f"this learner needs {show(needed, COUNTS, round_up=True)} MACs an image, and at that rate "
            f"{device.name} has {show(limit, COUNTS)}",
            {"macs": needed},
        )


def _toolchain(options: Namespace, device: Device | None) -> Toolchain:
    if options.core and not options.qemu:
        raise InputError("--core is for --qemu")
    if not options.qemu:
        return host_toolchain()
    if not (core := options.core or (device.core if device else USUAL_CORE)):
        assert device
        raise InputError(f"{device.name} has no core that QEMU emulates; choose a stand-in with --core")
    return toolchain_for(CORES[core])


def _warn_if_slow(learner: Learner, scenario: Scenario, images: int, score_every: int | None) -> None:
    view, tasks = learner.view, scenario.tasks
    scored = sum(len(task.test) * (len(tasks) - index) for index, task in enumerate(tasks))
    scored += scored * (images // score_every) // len(tasks) if score_every else 0
    macs = images * view.macs_per_image + scored * view.pass_macs // 3
    if (minutes := macs / EMULATED_MACS_PER_SECOND / 60) >= 5:
        print(
            f"Under QEMU this takes roughly {minutes:,.0f} minutes; see --per-class and --test-per-class.",
            file=sys.stderr,
        )
