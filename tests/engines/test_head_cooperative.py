"""The cooperative form of the C learner with a backbone, beside its blocking form."""

from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest

from edgecl.budget.head import plan_head
from edgecl.budget.int8_placement import place_network
from edgecl.engines.c.engine import Status
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.firmware_sim.board import BEGIN, ON_PREDICTOR, Call, Command, PowerCut
from edgecl.firmware_sim.flash_faults import FlashFaults, StuckBit
from edgecl.models.backbones.shipped import shipped
from tests.feature_vectors import clouds
from tests.head_firmware import Device, export_of, learner_of, naming, photos
from tests.in_c import needs, sanitised, sliced
from tests.int8_networks import noise, odd_network

pytestmark = [needs("cc"), pytest.mark.slow]


@pytest.fixture
def pair(tmp_path):
    """Makes two boards of one export: the first for blocking calls, and the second for slices."""
    with ExitStack() as stack:

        def make(export, **options):
            folders = [tmp_path / name for name in ("blocking", "sliced")]
            return [
                stack.enter_context(Device(export, sanitised(), each.mkdir() or each, **options))
                for each in folders
            ]

        yield make


def changes(features, count):
    labels = np.random.default_rng(0).integers(4, size=count)
    return [
        Call(Command.CHECKPOINT),
        *photos([4, 4, 4], features),
        Call(Command.UNDO, 1),
        *photos(labels, features),
        naming(2, "cup"),
        Call(Command.FLUSH),
        Call(Command.REMOVE_CLASS, 1),
        *photos([1, 0], features, seed=3),
    ]


def probe(features, manner=0):
    return Call(Command.PREDICT_FEATURES, 0, clouds([1], features, seed=5).astype("<f4").tobytes(), manner)


@pytest.mark.parametrize(
    ("options", "macs"),
    [
        ({"features": 13, "block": 4, "taught": 9}, 1),
        ({"features": 24, "limited": False, "buffer_in_flash": True}, 3000),
        ({"features": 368, "buffer_in_flash": True, "taught": 4}, 0),
    ],
    ids=str,
)
def test_slices_give_the_bits_of_blocking_calls_with_one_erase_each(options, macs, pair):
    features = options["features"]
    blocking, device = pair(export_of(learner_of(**options)), sector=1024)
    for each in (blocking, device):
        FlashFaults(stuck=[StuckBit(4096 + 1024 + at, at % 8, at % 2) for at in (2, 21, 76)]).give_to(
            each.flash
        )
        each.restart()
    for call in changes(features, 70):
        blocking.do(call)
        assert sliced(device.board, device.flash, call, macs, probe(features))[-1].status == Status.OK
        assert device.dump() == blocking.dump()
    assert device.flash.path.read_bytes() == blocking.flash.path.read_bytes()
    assert device.flash.erases().sum() >= 16
    assert device.call(Command.SPARE_FLASH).value == 4096

    assert (blocking.restart(), device.restart()) == (Status.OK, Status.OK)
    assert not device.call(Command.CAN_PREDICT).value
    assert len(sliced(device.board, device.flash, Call(Command.SOLVE), macs, probe(features))) > 2
    assert device.call(Command.CAN_PREDICT).value
    assert device.board.call(probe(features)).data == blocking.board.call(probe(features)).data
    assert device.dump() == blocking.dump()


@pytest.mark.parametrize(
    "make", [lambda: odd_network(0), lambda: shipped("2.0+", (3, 32, 32))], ids=["odd", "shipped"]
)
def test_images_go_through_the_network_in_slices(make, tmp_path):
    network = make()
    scratch = place_network(network).scratch_bytes
    costs = plan_head(network.features, (), 4, buffer_examples=9, backbone_scratch_bytes=scratch)
    twin, images = HeadLearner(costs, None, seed=7), noise(network, 4)
    features = network.embed(images)
    with Device(export_of(twin), sanitised(), tmp_path, network=network) as device:
        for number, (image, macs) in enumerate(zip(images, (1, 700, 20_000, 0), strict=True)):
            replies = sliced(device.board, device.flash, Call(Command.EMBED, 0, image.tobytes()), macs)
            assert replies[-1].data == features[number].tobytes()
            assert not macs or len(replies) > network.macs // max(macs, 20_000)
            sliced(device.board, device.flash, Call(Command.LEARN, number % 2, image.tobytes()), macs)
        twin.learn(features, [0, 1, 0, 1])
        predict = Call(Command.PREDICT, 0, images[1].tobytes())
        logits = sliced(device.board, device.flash, predict, 1)[-1].data
        assert np.array_equal(np.frombuffer(logits, "<f4")[:2], twin.logits(features)[1])
        device.call(Command.COPY_PREDICTOR)
        on_copy = replace(predict, manner=ON_PREDICTOR)
        assert sliced(device.board, device.flash, on_copy, 5000)[-1].data == logits


def test_a_copy_answers_from_the_last_head_and_the_learner_between_blocks(tmp_path):
    twin = learner_of(45, slots=90, taught=80, block=8, limited=False)
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        device.call(Command.COPY_PREDICTOR)
        before = device.board.call(probe(45)).data
        device.do(*photos([1, 1, 0], 45, seed=8))
        refused = [*changes(45, 1), *map(Call, (Command.DUMP, Command.COPY_PREDICTOR))]
        between = []
        for reply in while_working(device.board.cooperate(Call(Command.FLUSH), 20_000)):
            assert device.board.call(probe(45, ON_PREDICTOR)).data == before
            assert {device.board.call(call).status for call in refused} == {Status.BUSY}
            answer = device.board.call(probe(45))
            assert answer.status == (Status.OK if reply.value else Status.BUSY)
            between += [answer] * reply.value
        after = device.board.call(probe(45))
        assert after.data != before
        assert [answer.value for answer in between] == [after.value] * (48 // 8)
        assert {device.board.call(replace(call, manner=ON_PREDICTOR)).status for call in refused} == {
            Status.BAD_ARGUMENT
        }
        twin.learn(clouds([1, 1, 0], 45, seed=8), [1, 1, 0])
        assert np.array_equal(np.frombuffer(after.data, "<f4")[:2], twin.logits(clouds([1], 45, seed=5))[0])


def while_working(replies):
    return (reply for reply in replies if reply.status == Status.WORKING)


def test_a_cut_between_or_within_slices_leaves_all_of_a_change_or_none(pair):
    blocking, device = pair(export_of(learner_of(368, limited=False, buffer_in_flash=True)), sector=2048)
    random, lost = np.random.default_rng(0), 0
    for call in photos(random.integers(3, size=60), 368):
        before = blocking.held()
        blocking.do(call)
        device.call(Command.CUT, random.integers(12))
        with suppress(PowerCut):
            device.board.call(replace(call, manner=BEGIN))
            for _ in range(random.integers(6)):
                device.board.call(Call(Command.WORK, 200_000))
        assert device.restart() in (Status.OK, Status.NO_CHECKPOINT)
        if device.held() == before:
            lost += 1
            device.do(call)
        assert device.held() == blocking.held()
    assert 5 < lost < 60
