from dataclasses import replace
from pathlib import Path

import pytest

from bench.__main__ import RESULTS, TABLES
from bench.table import Case, Table, accuracy_grid

PAGE = Path(__file__).parents[1] / "docs/results.md"


@pytest.mark.parametrize("name", [path.stem for path in sorted(RESULTS.glob("*.jsonl"))])
def test_the_docs_show_the_committed_results(name):
    assert TABLES[name].markdown(RESULTS / f"{name}.jsonl") in PAGE.read_text(encoding="utf-8")


def test_a_table_resumes_and_runs_again_what_has_changed(tmp_path):
    calls, file = [], tmp_path / "table.jsonl"

    def measure(_, settings, seed):
        calls.append((settings["size"], seed))
        return {"accuracy": 0.5 + seed / 10}

    table = Table("", [Case("row", {"size": 1}, 3, "column", 55.5)], measure, accuracy_grid)
    next(table.fill(file, tmp_path))
    list(table.fill(file, tmp_path))
    list(replace(table, cases=[Case("row", {"size": 2})]).fill(file, tmp_path))
    assert calls == [(1, 0), (1, 1), (1, 2), (2, 0)]
    assert "| row | 60.0 ± 10.0 (55.5) |" in table.markdown(file)


@pytest.mark.parametrize(
    ("name", "smaller"),
    [
        ("table-5.2", {"per_class": 3}),
        ("ablation", {"per_class": 10}),
        ("efficiency", {"options": "--model mlp"}),
        ("speed", {"preset": "ess-mnist", "examples": 20, "images_a_round": 10, "rounds": 2}),
    ],
)
def test_each_kind_of_table_runs(name, smaller, small_npz, tmp_path):
    case = TABLES[name].cases[0]
    table = replace(TABLES[name], cases=[replace(case, settings=case.settings | smaller, seeds=1)])
    assert len(list(table.fill(tmp_path / "results.jsonl", small_npz))) == 1
    assert table.markdown(tmp_path / "results.jsonl").splitlines()[-1].split(" | ")[1][0].isdigit()
