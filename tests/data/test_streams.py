from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from edgecl import InputError
from edgecl.data.camera import CAMERA_STREAMS
from edgecl.data.dataset import make_dataset
from edgecl.data.domains import DOMAINS
from edgecl.data.streams import make_scenario, parse_order

CAMERAS = [camera for count in range(4) for camera in combinations(CAMERA_STREAMS, count)]


def numbered(sizes, test=True):
    """Each image is one row of two pixels that spell its number, so it can be followed into the stream."""
    labels = np.repeat(range(len(sizes)), sizes)
    part = np.arange(len(labels), dtype=">u2").view(np.uint8).reshape(-1, 1, 2), labels
    return make_dataset({"train": part} | ({"test": part} if test else {}))


def numbers(split):
    return split.images.reshape(-1, 2).view(">u2").ravel().tolist()


def class_sizes(scenario):
    return np.bincount(np.concatenate([task.train.labels for task in scenario.tasks]))


def test_tasks_follow_the_class_order_and_the_caps(fashion):
    order = parse_order("9, 8,7,6,5,4,3,2,1,0", fashion)
    assert order == parse_order(",".join(reversed(fashion.classes)), fashion)
    tasks = make_scenario(fashion, tasks=3, order=order, per_class=20, test_per_class=5).tasks
    assert [task.classes for task in tasks] == [[9, 8, 7, 6], [5, 4, 3], [2, 1, 0]]
    assert sorted(tasks[1].train.labels) == [3] * 20 + [4] * 20 + [5] * 20
    assert len(set(tasks[1].train.labels[:10])) > 1
    assert len(tasks[0].test) == 20


@pytest.mark.parametrize("kind", ["class", "task"])
def test_the_draws_are_those_of_the_recorded_benchmarks(kind):
    scenario = make_scenario(numbered([6] * 4, test=False), kind=kind, tasks=2, per_class=3, seed=7)
    assert [numbers(task.train) for task in scenario.tasks] == [[7, 4, 6, 2, 0, 10], [12, 19, 16, 22, 14, 23]]
    assert (scenario.kind, scenario.base, scenario.bounded, scenario.held_out) == (kind, False, True, True)


def test_held_out_images_are_not_trained_on():
    tasks = make_scenario(numbered([10, 1, 1], test=False)).tasks
    assert [(len(task.train), len(task.test)) for task in tasks] == [(8, 2), (1, 0), (1, 0)]
    assert sorted(number for task in tasks for number in numbers(task.train) + numbers(task.test)) == [
        *range(12)
    ]


def test_base_classes_are_one_more_task_that_the_camera_leaves_alone():
    data, options = numbered([40] * 6), {"order": [5, 4, 3, 2, 1, 0], "base_classes": 3}
    plain, seen = (make_scenario(data, camera=camera, **options) for camera in ((), CAMERA_STREAMS))
    assert plain.base
    assert [task.classes for task in plain.tasks] == [[5, 4, 3], [2], [1], [0]]
    assert numbers(seen.tasks[0].train) == numbers(plain.tasks[0].train)
    assert sorted(class_sizes(seen)) == [4, 13, 40, 40, 40, 40]


def test_domains_share_out_the_training_images_and_change_all_test_images():
    data = numbered([30, 30, 7])
    first, second = make_scenario(data, kind="domain", tasks=2, per_class=20).tasks
    assert [np.bincount(task.train.labels).tolist() for task in (first, second)] == [[10, 10, 4], [10, 10, 3]]
    assert not set(numbers(first.train)) & set(numbers(second.train))  # one row is its own upside down
    assert (first.classes, second.classes, second.name) == ([0, 1, 2], [0, 1, 2], "upside down")
    assert len(first.test) == len(second.test) == 67
    assert len(make_scenario(data, kind="domain", per_class=3).tasks) == 3


@pytest.mark.parametrize("channels", [1, 3])
def test_every_domain_differs_and_keeps_the_shape(channels):
    images = np.random.default_rng(0).integers(0, 256, (8, 6, 9, channels), np.uint8)
    part = images, np.zeros(8, int)
    data = make_dataset({"train": part, "test": part})
    tasks = make_scenario(data, kind="domain", tasks=len(DOMAINS)).tasks
    assert np.array_equal(tasks[0].test.images, images)
    assert np.array_equal(tasks[1].test.images, images[:, ::-1])
    assert len({task.test.images.tobytes() for task in tasks}) == len(DOMAINS)
    for task in tasks:
        assert (task.test.images.shape, task.test.images.dtype) == (images.shape, np.uint8)
        assert task.train.images.tobytes() in [image.tobytes() for image in task.test.images], task.name
    untested = make_scenario(replace(data, test=data.test.take([])), kind="domain", tasks=len(DOMAINS))
    assert {task.test.images.shape for task in untested.tasks} == {(0, 6, 9, channels)}


def test_unbalanced_sizes_fall_to_a_tenth_in_a_seeded_order():
    data = numbered([300] * 5)
    sizes = [
        class_sizes(make_scenario(data, per_class=100, camera=["unbalanced"], seed=seed))
        for seed in (0, 0, 1)
    ]
    assert sorted(sizes[0]) == sorted(sizes[2]) == [10, 18, 32, 56, 100]
    assert sizes[0].tolist() == sizes[1].tolist() != sizes[2].tolist()


def test_a_gradual_stage_fades_from_the_last_task_to_its_own():
    tasks = make_scenario(numbered([2000] * 3), camera=["gradual"]).tasks
    old_share = [np.mean(part == 0) for part in np.array_split(tasks[1].train.labels, 8)]
    assert old_share == pytest.approx([0.875, 0.625, 0.375, 0.125, 0, 0, 0, 0], abs=0.08)
    assert [set(task.train.labels) for task in tasks] == [{0}, {0, 1}, {1, 2}]


def test_a_fifth_of_each_task_returns_over_the_later_stages():
    tasks = make_scenario(numbered([100] * 3), camera=["returning"]).tasks
    assert [np.bincount(task.train.labels).tolist() for task in tasks] == [[80], [10, 80], [10, 20, 100]]


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize(("kind", "sizes"), [("class", [50, 1, 2, 1, 30, 9]), ("domain", [40, 3, 20, 9])])
def test_a_camera_loses_no_image_and_brings_each_class_on_time(kind, sizes, camera):
    data = numbered(sizes)
    for seed in range(10):
        unmixed, scenario = (
            make_scenario(data, kind=kind, tasks=3, camera=names, seed=seed)
            for names in ({"unbalanced"} & set(camera), camera)
        )
        assert scenario.bounded == (set(camera) <= {"unbalanced"})
        waiting = []
        for plain, task in zip(unmixed.tasks, scenario.tasks, strict=True):
            assert (task.classes, numbers(task.test)) == (plain.classes, numbers(plain.test))
            assert set(task.classes) <= set(task.train.labels)
            waiting += zip(numbers(plain.train), plain.train.labels, strict=True)
            for example in zip(numbers(task.train), task.train.labels, strict=True):
                waiting.remove(example)  # raises if it comes early or twice
        assert not waiting


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "classes"}, "--scenario: 'classes' is not one of"),
        ({"camera": ["foggy"]}, "--stream: 'foggy' is not one of"),
        ({"tasks": 5}, "--tasks: 5 tasks .* the data has 4"),
        ({"tasks": 2, "base_classes": 3}, "--tasks: 2 tasks .* --base-classes 3 leaves 1"),
        ({"base_classes": 4}, "--base-classes: .* from 0 to 3, not 4"),
        ({"base_classes": -1}, "--base-classes: .* from 0 to 3, not -1"),
        ({"kind": "domain", "base_classes": 1}, "--base-classes: with --scenario domain"),
        ({"kind": "domain", "tasks": 9}, "--tasks: .* has 8 domains"),
        ({"kind": "domain", "tasks": 4}, "--tasks: 4 domains .* and 2 has 3"),
        ({"kind": "task", "camera": ["gradual"]}, "--stream gradual: .* --scenario task"),
        ({"kind": "task", "camera": ["unbalanced", "returning"]}, "--stream returning: .* --scenario task"),
        ({"base_classes": 3, "camera": ["returning"]}, "--stream returning: needs two tasks"),
    ],
)
def test_a_stream_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        make_scenario(numbered([9, 9, 3, 9]), **options)
