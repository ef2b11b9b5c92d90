"""Writes small files as users store them, with what the release that wrote them made of them next.

`python tests/promises/stored_files.py FOLDER` runs the installed release. A folder is never made again.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import edgecl
from edgecl.cli.main import main

SHAPE = (1, 8, 8)
SMALL = {"model": "mlp", "width": 4, "batch": 4, "candidates": 12}
CONDENSING = {"task_steps": 3, "restarts": 1, "proxy_steps": 2, "real_batch": 6, "proxy_width": 2}
RECIPES = {
    **{
        name: {"method": name} for name in ("replay", "ace", "finetune", "freeze", "joint", "distill", "slda")
    },
    **{name: {"method": name, **CONDENSING} for name in ("ccmcl", "dcgm")},
    "dpncl": {"method": "dpncl", "epochs": 2, "precision_cap": 0.5},
    "ewc": {"method": "ewc", "merge": False, "strength": 3.0},
    "herding": {"select": "herding", "store": "raw"},
}


def task(number):
    """Ten images each of two classes, which differ in where they are bright."""
    labels = np.arange(2 * number, 2 * number + 2).repeat(10)
    images = np.random.default_rng(number).integers(0, 60, (len(labels), *SHAPE[1:]), np.uint8)
    images[np.arange(len(labels)), labels] += 180
    return images, labels


def what_follows(learner, folder):
    """Teaches one more task, and gives the use of the limits and the logits that the state file records."""
    from safetensors.numpy import load_file

    learner.learn_task(*task(2))
    learner.save(folder / "next.ecl")
    usage = learner.usage()
    return {
        "logits": load_file(folder / "next.ecl")["photos/test_logits"].round(5).tolist(),
        "counts": [usage.buffer_examples, usage.macs_total, usage.model_bits, usage.ram_bytes],
    }


def write(folder, scratch):
    following = {}
    for name, recipe in RECIPES.items():
        learner = edgecl.Learner(SHAPE, 6, recipe=SMALL | recipe, limits=edgecl.Limits(buffer="1KB"))
        learner.learn_task(*task(0), base=name == "slda")
        learner.learn_task(*task(1))
        learner.save(folder / f"{name}.ecl")
        following[name] = what_follows(learner, scratch)

    images, labels = map(np.concatenate, zip(task(0), task(1), strict=True))
    np.savez(data := scratch / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    common = [str(data), "--model=mlp", "--width=4", "--buffer=1KB", "--tasks=2", "--max-classes=6"]
    assert main(["plan", *common, "--time=5s", f"--out={scratch}"]) == 0
    (scratch / "recipe.toml").replace(folder / "recipe.toml")
    following["recipe.toml"] = edgecl.Learner(SHAPE, recipe=folder / "recipe.toml").recipe
    assert main(["simulate", *common, "--ram=16KiB", f"--out={scratch}"]) == 0
    (scratch / "learner.ecl").replace(folder / "planned-for-c.ecl")
    (folder / "following.json").write_text(json.dumps(following) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        write(Path(sys.argv[1]), Path(scratch))
