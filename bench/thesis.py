"""Chapter 5 of the thesis: ESS beside the other ways to fill a buffer."""

from bench.accuracy import final_accuracy
from bench.table import Case, Table, accuracy_grid

PUBLISHED_5_1 = {
    "random": (27.4, 28.3, 30.4),
    "reservoir": (79.0, 76.9, 78.4),
    "balanced": (None,) * 3,
    "ess": (84.7, 86.0, 87.4),
}
PUBLISHED_5_2 = {
    "random": (44.4, 40.8, 35.3, 34.9, 21.8),
    "reservoir": (53.6, 63.9, 76.4, 73.2, 67.7),
    "balanced": (None,) * 5,
    "ess": (82.3, 82.2, 82.4, 81.8, 82.6),
}
PUBLISHED_5_4 = {"random": (18.5, 18.6, 18.8), "reservoir": (24.6, 31.3, 40.6), "ess": (23.7, 30.3, 40.4)}


def protocol(preset: str, select: str, examples: int, **stream: int) -> dict[str, object]:
    return {"recipe": {"preset": preset, "select": select}, "limits": {"buffer_examples": examples}, **stream}


TABLE_5_1 = Table(
    "MNIST: the thesis' Table 5.1, a balanced stream of 5,000 images",
    [
        Case(select, protocol("ess-mnist", select, size, per_class=500), 10, f"{size} examples", figure)
        for select, figures in PUBLISHED_5_1.items()
        for size, figure in zip((300, 400, 500), figures, strict=True)
    ],
    final_accuracy,
    accuracy_grid,
)
TABLE_5_2 = Table(
    "MNIST: the thesis' Table 5.2, with 2,000 images in one task and 200 in the others",
    [
        Case(
            select,
            protocol("ess-mnist", select, 300, per_class=100, long_task=task),
            10,
            f"task {task + 1} long",
            figure,
        )
        for select, figures in PUBLISHED_5_2.items()
        for task, figure in enumerate(figures)
    ],
    final_accuracy,
    accuracy_grid,
)
TABLE_5_4 = Table(
    "CIFAR-10: the thesis' Table 5.4, all 50,000 images; about twenty minutes a cell",
    [
        Case(select, protocol("ess-cifar10", select, size), 1, f"{size} examples", figure)
        for select, figures in PUBLISHED_5_4.items()
        for size, figure in zip((200, 500, 1000), figures, strict=True)
    ],
    final_accuracy,
    accuracy_grid,
)
