"""`edgecl run`"""

from argparse import Namespace
from dataclasses import asdict

import edgecl
from edgecl.cli import running
from edgecl.cli.request import chosen_settings, chosen_shape, make_request, read_data
from edgecl.cli.text import Result


def main(options: Namespace) -> Result:
    seed, settings = options.seed or 0, chosen_settings(options)
    running.check_results_writable(options)
    data = read_data(options, chosen_shape(options), seed)
    scenario, stream = running.chosen_scenario(options, data, settings.get("scenario", "class"))
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))
    costs = running.fitted(request, scenario)

    # These load torch, so they wait until the limits are known to hold.
    from edgecl.engines.pytorch.condense.algorithm import chosen_device
    from edgecl.evaluation.report import make_report
    from edgecl.evaluation.run import run_tasks

    chosen_device(options.accelerator)
    learner = edgecl.Learner(
        data.shape, request.classes, seed, limits=request.limits, recipe=asdict(costs.recipe)
    )
    stages = run_tasks(
        learner,
        scenario,
        bool(costs.recipe.needs_tasks),
        progress=True,
        rehearse=options.rehearse,
        resume=options.out / running.UNFINISHED,
        accelerator=options.accelerator,
    )
    report = make_report(learner, scenario, stages, request.classes, stream)
    running.write_results(options, learner, report)
    return running.summary(options, learner, report, scenario)
