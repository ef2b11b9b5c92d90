"""Learning under the independent meter: measured <= predicted <= limit."""

import numpy as np

import edgecl
from edgecl.plugin.meter import Meter

SMALL_ARRAYS_BYTES = 8192  # the cost model's fixed allowance, stated again so that it cannot grow unnoticed


def check_stream_under_meter(shape, classes, limits, recipe, images, labels):
    arguments = {"input_shape": shape, "max_classes": classes, "limits": limits, "recipe": recipe}
    warm = edgecl.Learner(**arguments)  # so that imports and caches of Python objects are not measured
    warm.learn(images[:1], labels[:1])
    with Meter():
        warm.flush()
    del warm
    with Meter() as meter:
        learner = edgecl.Learner(**arguments)
        costs, memory = learner.view.costs, learner.view.memory
        meter.macs = 0  # making the JPEG header
        meter.start_peak()
        for received in range(1, len(images) + 1):
            learner.learn(images[received - 1 : received], labels[received - 1 : received])
            if received == len(images):
                learner.flush()
            assert meter.macs <= received * costs.macs_per_image
            assert meter.macs == learner.usage().macs_total
            assert learner.usage().buffer_bits <= 8 * (limits.buffer_bytes or np.inf)
            assert learner.usage().buffer_examples <= (limits.buffer_examples or np.inf)
        spent = meter.macs
        learner.predict(images)

    buffer_bytes = sum(part.store.array.nbytes for part in memory.parts)
    assert buffer_bytes <= (limits.buffer_bytes or np.inf)
    measured, predicted = meter.peak_bytes - buffer_bytes, learner.usage().ram_bytes
    assert measured <= predicted <= (limits.ram_bytes or np.inf)
    assert predicted <= 1.15 * measured
    assert costs.macs_per_image <= (limits.macs_per_image or np.inf)
    return learner, spent


def check_tasks_under_meter(shape, classes, limits, recipe, tasks, base=False, resume=None):
    warm = edgecl.Learner(shape, classes, limits=edgecl.Limits(buffer=limits.buffer_bytes), recipe=recipe)
    for index, task in enumerate(tasks[:2]):  # so that imports and caches of Python objects are not measured
        warm.learn_task(task[0][::5], task[1][::5], base=base and not index)
    with Meter():
        warm.predict(task[0][:1], task=0 if recipe.get("scenario") == "task" else None)
    del warm
    with Meter() as meter:
        learner, received, peak = edgecl.Learner(shape, classes, limits=limits, recipe=recipe), 0, 0
        meter.macs = 0  # making the JPEG header
        for index, (images, labels) in enumerate(tasks):
            meter.start_peak()
            learner.learn_task(images, labels, base=base and not index, resume=resume)
            usage = learner.usage()
            assert meter.macs == usage.macs_total + usage.base_macs
            buffer_bytes = sum(part.store.array.nbytes for part in learner.view.memory.parts)
            assert buffer_bytes <= limits.buffer_bytes or recipe["method"] == "joint"
            if index or not base:
                received, peak = received + len(images), max(peak, meter.peak_bytes - buffer_bytes)
            assert usage.macs_total <= received * (limits.macs_per_image or 10**15)
    assert peak <= usage.ram_bytes <= (limits.ram_bytes or np.inf)
    assert usage.ram_bytes <= 1.15 * peak + SMALL_ARRAYS_BYTES
    return learner
