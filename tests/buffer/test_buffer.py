import io
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgecl.budget.limits import MacBudget
from edgecl.buffer.capacity import BufferCapacity, size_buffer
from edgecl.buffer.codecs import END_OF_IMAGE, Jpeg, Latent, make_codec
from edgecl.buffer.distances import thumbnail
from edgecl.buffer.exemplars import Exemplars
from edgecl.buffer.selection import ALONE
from edgecl.buffer.store import PackedStore, record
from edgecl.methods.registry import METHODS
from edgecl.recipe.defaults import complete
from edgecl.support.generator import Generator


def memory_of(select="ess", store="raw", shape=(1, 2, 2), limit=None, examples=None, seed=0):
    recipe = complete({"select": select, "store": store}, shape, METHODS)
    codec = make_codec(recipe, shape)
    return Exemplars(BufferCapacity(codec, *size_buffer(codec, limit, examples), select), seed)


def offer(memory, image, label, budget=None):
    """`image` may be one grey level."""
    budget, image = budget or MacBudget(10**15), np.broadcast_to(image, memory.codec.layout).astype(np.uint8)
    memory.offer(memory.recode(image[None], budget)[0], image, label, budget)


def levels(memory):
    return [int(memory.example(slot)[0].flat[0]) for slot in range(len(memory))]


def test_the_generator_is_splitmix64():
    generator = Generator(1234567, "")
    assert [generator.below(2**64) for _ in range(2)] == [6457827717110365317, 3203168211198807973]


@given(st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=200)) | st.integers(0, 50), max_size=40))
def test_the_store_is_exactly_its_records_end_to_end(actions):
    store, expected = PackedStore(10_000, 40, b"head", None), []
    for action in actions:
        if isinstance(action, tuple):
            store.append(record(*action, None))
            expected.append(action)
        elif expected:
            store.remove(action % len(expected))
            expected[action % len(expected)] = expected[-1]
            expected.pop()
    assert store.packed().tobytes() == b"head" + b"".join(record(*item, None) for item in expected)
    restored = PackedStore(10_000, 40, b"head", None)
    restored.restore(store.packed())
    for either in (store, restored):
        assert [(either.labels[slot], either.payload(slot)) for slot in range(len(either))] == expected


def test_a_record_is_label_length_payload():
    assert record(3, b"ab", None) == b"\x03\x02ab"
    assert record(300, b"ab", 2) == b"\xac\x02ab"


def test_300_kb_hold_97_raw_cifar_images():
    memory = memory_of("balanced", shape=(3, 32, 32), limit=300_000)
    for index in range(120):
        offer(memory, index, index % 10)
    assert (len(memory), memory.store.used_bytes) == (97, 97 * 3073)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 9, 21), (1, 1, 1)])
@pytest.mark.parametrize("quality", [1, 50, 100])
def test_header_and_payload_are_a_baseline_jpeg_file(shape, quality):
    codec = Jpeg(shape, quality)
    noise = np.random.default_rng(0).integers(0, 256, codec.layout, np.uint8)
    (payload,), ordinary = codec.encode(noise[None]), io.BytesIO()
    Image.frombytes(codec.mode, codec.size, noise.tobytes()).save(ordinary, "JPEG", quality=quality)
    assert ordinary.getvalue().endswith(payload + END_OF_IMAGE)
    assert len(payload) <= codec.roomy <= codec.longest
    assert b"\xff\xc0" in codec.header  # baseline
    opened = Image.open(io.BytesIO(codec.header + payload + END_OF_IMAGE))
    assert opened.tobytes() == codec.decode(payload).tobytes() == Image.open(ordinary).tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("select", ["ess", "reservoir", "random", "balanced"])
def test_a_jpeg_buffer_fills_its_bytes_and_never_passes_them(select, fashion):
    memory = memory_of(select, "jpeg", fashion.shape, limit=10_000)
    for image, label in zip(fashion.train.images[:300], fashion.train.labels.tolist(), strict=False):
        offer(memory, image, label)
    assert 9_700 < memory.store.used_bytes <= memory.peak_bytes <= 10_000
    assert len(memory) > 4 * 10_000 / 784


def test_a_thumbnail_is_the_mean_of_each_cell():
    image = np.arange(8 * 5, dtype=np.uint8).reshape(8, 5, 1)
    assert thumbnail(image)[0, :, 0].tolist() == [2, 3, 4, 6]  # the last cell is two columns wide
    assert thumbnail(np.full((64, 64, 3), 255, np.uint8)).tolist() == [[[255] * 3] * 4] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "shape"), [("raw", (3, 30, 31)), ("raw", (1, 2, 2)), ("jpeg", (3, 16, 16))]
)
def test_cached_distances_equal_brute_force(store, shape):
    """Extreme pixels would show any rounding, and the repeats make copies and ties."""
    generator, memory = np.random.default_rng(0), memory_of("ess", store, shape, examples=24)
    pool = generator.choice([0, 255], (40, *memory.codec.layout), p=[0.2, 0.8])
    for index in range(150):
        offer(memory, pool[generator.integers(40)], int(generator.integers(1 + index // 40)))
        images = [memory.example(slot)[0] for slot in range(len(memory))]
        vectors = np.array([(thumbnail(i) if store == "jpeg" else i).ravel() for i in images], np.int64)
        labels = memory.store.labels[: len(memory)]
        squared = ((vectors[:, None] - vectors) ** 2).sum(axis=2)
        squared[(labels[:, None] != labels) | np.eye(len(labels), dtype=bool)] = ALONE
        assert memory.selection.nearest[: len(memory)].tolist() == squared.min(axis=1).tolist()


def test_ess_evicts_by_equation_5_10():
    """Nearest distances of 10, 10, 30 and 60 give odds of 50 : 50 : 30 : 0; the small class is spared."""
    memory = memory_of(examples=6)
    for level, label in ((0, 0), (10, 0), (40, 0), (100, 0), (200, 1), (201, 1)):
        offer(memory, level, label)
    victims = Counter(memory.selection.victim() for _ in range(4000))
    assert set(victims) == {0, 1, 2}
    assert [victims[slot] / 4000 for slot in range(3)] == pytest.approx([5 / 13, 5 / 13, 3 / 13], abs=0.025)


def test_ess_is_cheap_on_a_still_camera():
    memory, budget = memory_of(examples=50), MacBudget(10**9)
    for _ in range(200):
        offer(memory, 7, 0, budget)
    assert len(memory) == 50
    assert budget.spent <= 200 * 2 * 50 * 4


def test_ess_passes_over_an_image_that_it_cannot_pay_for():
    memory = memory_of(examples=8)
    for level in range(8):
        offer(memory, level * level, 0)
    outcomes = set()
    for balance in range(0, 200, 4):
        before, budget = levels(memory), MacBudget(balance)
        offer(memory, 50 + balance, 0, budget)
        assert len(memory) == 8
        outcomes.add(levels(memory) == before)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("select", "rare"), [("ess", (9, 11)), ("balanced", (9, 11)), ("reservoir", (0, 4)), ("random", (0, 0))]
)
def test_what_is_left_of_a_rare_first_class(select, rare):
    memory = memory_of(select, examples=20)
    for index in range(400):
        offer(memory, index % 256, int(index >= 20))
    assert rare[0] <= memory.store.class_sizes[0] <= rare[1]


@pytest.mark.slow
def test_reservoir_keeps_each_image_equally_often():
    kept = Counter()
    for seed in range(400):
        memory = memory_of("reservoir", examples=4, seed=seed)
        for level in range(16):
            offer(memory, level, 0)
        kept.update(levels(memory))
    assert [kept[level] / 400 for level in range(16)] == pytest.approx([0.25] * 16, abs=0.07)


def test_flat_tables_are_truer_to_small_images_in_about_the_same_bytes(fashion):
    images, found = fashion.train.images[:100], {}
    for flat in (True, False):
        codec = Jpeg(fashion.shape, 35, flat=flat)
        payloads = codec.encode(images)
        error = np.square(np.stack([codec.decode(payload) for payload in payloads]) - images.astype(float))
        found[flat] = error.mean(), sum(map(len, payloads))
    assert found[True][0] < 0.8 * found[False][0]
    assert found[True][1] < 1.1 * found[False][1]


@pytest.mark.parametrize("quality", [1, 35, 50, 51, 100])
def test_the_smallest_buffer_holds_noise_under_flat_tables(quality):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    for channels in (1, 3):
        codec = Jpeg((channels, 32, 32), quality, flat=True)
        assert len(codec.encode(noise[None, :, :, :channels])[0]) <= codec.roomy


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_a_latent_comes_back_within_half_a_level(bits):
    codec, latent = Latent((5, 3, 3), bits), np.random.default_rng(0).random((3, 3, 5), np.float32)
    (payload,) = codec.encode(latent[None])
    assert len(payload) == codec.fixed_length <= 45 * bits / 8 + 4.5
    np.testing.assert_allclose(codec.decode(payload), latent, atol=0.5 / (2**bits - 1) + 1e-3)


@pytest.mark.parametrize(
    ("bits", "values", "expected"),
    [
        (16, [-1e9, 0, 70_000, np.inf], [-65_504, 0, 65_504, 65_504]),
        (8, [131_008, 196_528, 1e9, 1e9], [131_008, 196_512, 256 * 65_504, 256 * 65_504]),
        (4, [-1e6, 0, 65_504, 1e9], [-65_504, 0, 65_504, 14 * 65_504]),
    ],
)
def test_a_latent_past_the_range_of_float16_stays_finite(bits, values, expected):
    codec = Latent((4, 1, 1), bits)
    (payload,) = codec.encode(np.array(values, np.float32).reshape(1, 1, 1, 4))
    assert codec.decode(payload).ravel().tolist() == expected


@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 16, 21), (1, 24, 13), (3, 24, 24), (1, 8, 1)])
def test_images_encoded_together_are_as_if_encoded_singly(shape):
    codec, images = (
        Jpeg(shape, 90),
        np.random.default_rng(0).integers(0, 256, (23, *shape[1:], shape[0]), np.uint8),
    )
    assert codec.encode(images) == [codec.encode(image[None])[0] for image in images]
