"""`edgecl run`: learns a data set as a stream, scores it, and writes a report."""

from argparse import Namespace

from edgecl.cli import running
from edgecl.cli.request import chosen_settings, chosen_shape, make_request, read_data
from edgecl.cli.text import Result
from edgecl.evaluation.report import make_report
from edgecl.evaluation.run import run_tasks
from edgecl.learner.engines import check_accelerator
from edgecl.learner.learner import Learner


def main(options: Namespace) -> Result:
    seed, settings = options.seed or 0, chosen_settings(options)
    running.check_results_writable(options)
    data = read_data(options, chosen_shape(options), seed)
    scenario, stream = running.chosen_scenario(options, data, settings.get("scenario", "class"))
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))
    costs = running.fitted(request, scenario)

    check_accelerator(options.accelerator)
    learner = Learner(
        data.shape,
        request.classes,
        seed,
        limits=request.limits,
        recipe=costs.recipe.as_dict(),
        engine=options.engine,
    )
    stages = run_tasks(
        learner,
        scenario,
        progress=True,
        rehearse=options.rehearse,
        resume=options.out / running.UNFINISHED,
        accelerator=options.accelerator,
    )
    report = make_report(learner, scenario, stages, request.classes, stream)
    running.write_results(options, learner, report)
    return running.summary(options, learner, report, scenario)
