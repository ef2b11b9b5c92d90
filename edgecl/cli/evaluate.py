"""`edgecl evaluate`"""

import json
from argparse import Namespace

from edgecl.cli.reading import show_counts, show_warnings
from edgecl.cli.request import fits_arrays
from edgecl.cli.text import Result, printable, table
from edgecl.evaluation.labelled import read_labelled
from edgecl.evaluation.scores import GOOD_ENOUGH, Scores, score
from edgecl.learner.learner import load
from edgecl.support.files import check_is_not, check_writable, write_files

FILES = ("evaluation.json", "evaluation.html")
CLASSES_SHOWN = 8


def main(options: Namespace) -> Result:
    paths = [options.out / name for name in FILES] if options.out else []
    for path in paths:
        check_writable(path)
        check_is_not(path, options.state, "the learner")
    learner = load(options.state, options.engine)
    data = read_labelled(options.data, learner.view, fits_arrays(learner), options.skip_bad)
    show_counts(
        options, data.labels, "photos" if data.paths else "images" if learner.view.takes_images else "vectors"
    )
    show_warnings(options, data.warnings)
    scores = score(learner, data, options.task)
    rows = _summary(scores)
    if paths:
        from edgecl.evaluation.scores_page import make_scores_page

        title = f"{options.state.name} on {options.data.resolve().name}"
        page = make_scores_page(scores, data, learner.input_shape, title)
        write_files(dict(zip(paths, (json.dumps(scores, indent=2).encode(), page.encode()), strict=True)))
        rows.append(("wrote", f"{options.out}: {', '.join(FILES)}"))
    return Result(scores, table(rows, "<<"), warnings=scores["warnings"])


def _summary(scores: Scores) -> list[tuple[str, str]]:
    low, high = scores["interval"]
    images = f"{scores['images']:,} {'test ' * (scores['part'] == 'test')}images"
    by_label = {each["label"]: each for each in scores["per_class"]}
    weak = [by_label[label] for label in scores["needs_photos"]]
    cells = [
        (
            printable(str(each["label"])),
            f"{each['correct']:,} of {each['images']:,} right",
            f"most often taken for {each['taken_for']}" if each["taught"] else "never taught",
        )
        for each in weak[:CLASSES_SHOWN]
    ]
    lines = table(cells, "<><") if weak else [f"none: every class has at least {GOOD_ENOUGH:.0%}"]
    if others := len(weak) - len(cells):
        lines.append(f"and {others:,} more under {GOOD_ENOUGH:.0%}")
    return [
        ("accuracy", f"{scores['accuracy']:.1%}: {scores['correct']:,} of {images}"),
        ("95% interval", f"{low:.1%} to {high:.1%}"),
        ("need more photos", lines[0]),
        *(("", line) for line in lines[1:]),
    ]
