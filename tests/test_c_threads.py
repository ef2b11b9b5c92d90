"""The C library with OpenMP: any number of threads gives the bits of the build without threads."""

import os
import subprocess

import numpy as np
import pytest
from in_c import needs, project_of
from streams import patterns

import edgecl
from edgecl.budget.plans import c_plans
from edgecl.firmware_sim.build import host_toolchain, link

pytestmark = needs("cc")

THREADS = ("-fopenmp", "-DEDGECL_THREADS", "-DECL_LEAST_SHARE=1")  # so that even the least work is split
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "edgecl_model.h"

int ecl_threads;

static int put(void *file, const void *bytes, uint32_t length) {
    return fwrite(bytes, 1, length, file) < length;
}

/* Learns from its input, and writes each image's logits and then the whole state. */
int main(int count, char **arguments) {
    static uint8_t image[EDGECL_IMAGE_BYTES];
    float logits[EDGECL_MAX_CLASSES];
    uint32_t label;
    edgecl_learner *learner;
    FILE *out = fopen(arguments[count - 1], "wb");
    ecl_threads = atoi(arguments[1]);
    if (edgecl_init(&learner, malloc(EDGECL_ARENA_BYTES), EDGECL_ARENA_BYTES, NULL)) return 1;
    for (uint32_t seen = 0; fread(image, sizeof image, 1, stdin); seen++) {
        if (edgecl_learn(learner, image, seen % 4)) return 2;
        if (edgecl_predict(learner, image, &label, NULL, logits) || put(out, logits, sizeof logits)) return 3;
    }
    return edgecl_flush(learner) || edgecl_dump(learner, put, out) || fclose(out);
}
"""
SHAPE = (3, 22, 19)
RESNET = {"model": "reduced-resnet18", "width": 10}  # wide enough for Winograd's transforms
CASES = {
    "reduced ResNet18": (RESNET, 0),
    "reduced ResNet18, next plan": (RESNET, 1),
    "reduced ResNet18, least RAM": (RESNET, -1),
    "ResNet18": ({"model": "resnet18", "width": 8, "learning_rate": 0.01}, 0),
    "compact": ({"model": "compact", "width": 9}, 0),
    "compact-max, least RAM": ({"model": "compact-max", "width": 6}, -1),
    "MLP": ({"model": "mlp", "width": 21, "steps": 2}, 0),
    "frozen blocks": (RESNET | {"frozen": 2, "store": "latent", "base_epochs": 1}, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_threads_gives_the_same_bits(name, tmp_path):
    settings, plan = CASES[name]
    recipe = {"batch": 4, "replay": 3, "store": "raw"} | settings
    learner = edgecl.Learner(SHAPE, 4, recipe=recipe, limits=edgecl.Limits(buffer_examples=6))
    if "base_epochs" in settings:
        learner.learn_task(*patterns(8, SHAPE, classes=1), base=True)
    learner.learn(*patterns(8, SHAPE, classes=3))
    project = project_of(learner, plan=list(c_plans(learner._trainer.costs.layers))[plan])
    images = np.random.default_rng(0).bytes(9 * np.prod(SHAPE))
    (tmp_path / "main.c").write_text(MAIN)

    def run(program, threads):
        """What it wrote, and what OpenMP says of its teams."""
        options = {
            "OMP_WAIT_POLICY": "passive",
            "OMP_DISPLAY_AFFINITY": "true",
            "OMP_AFFINITY_FORMAT": "of %N",
        }
        command = [program, str(threads), tmp_path / "out"]
        done = subprocess.run(
            command, input=images, env=os.environ | options, capture_output=True, check=True
        )
        return (tmp_path / "out").read_bytes(), (done.stdout + done.stderr).decode()

    expected, _ = run(link(project, host_toolchain(), tmp_path, tmp_path / "main.c"), 1)
    program = link(project, host_toolchain().with_flags(*THREADS), tmp_path, tmp_path / "main.c")
    for threads in (1, 2, 3, 7):
        found, teams = run(program, threads)
        assert found == expected
        assert threads == 1 or f"of {threads}" in teams
