"""The learner after a backbone, in NumPy. test_head_in_c.py holds the C to the same bits."""

from dataclasses import replace

import numpy as np
import pytest

from edgecl.budget.head import plan_head
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.errors import DoesNotFit, InputError
from tests.feature_vectors import clouds, lessons, same_state

PROBES = clouds([0, 1, 2, 3] * 3, seed=5)


def taught(vectors, outputs, slots=1000, limited=False, **options):
    costs = plan_head(np.shape(vectors)[1], (), 12, buffer_examples=slots, **options)
    learner = HeadLearner(costs, costs.least_macs if limited else None)
    learner.learn(vectors, outputs)
    return learner


def accuracy(learner, classes, **options):
    vectors, outputs = lessons(2000, classes, learner.costs.features, seed=99, **options)
    weights, bias = learner.linear()
    return np.mean((vectors @ weights.T + bias).argmax(axis=1) == outputs)


def check_same_answers(one, other):
    assert np.array_equal(one.logits(PROBES), other.logits(PROBES))
    assert np.array_equal(one.known(PROBES), other.known(PROBES))


def test_the_order_of_teaching_changes_no_bit():
    vectors, outputs = lessons(60, 4)
    order = np.random.default_rng(0).permutation(60)
    firsts = [*dict.fromkeys(outputs[at] for at in order)]
    shuffled = taught(vectors[order], [firsts.index(outputs[at]) for at in order])
    assert firsts != sorted(firsts)
    assert np.array_equal(shuffled.logits(PROBES), taught(vectors, outputs).logits(PROBES)[:, firsts])


@pytest.mark.parametrize("limited", [False, True])
def test_an_undo_gives_the_earlier_learner(limited):
    vectors, outputs = lessons(40, 3)
    outputs[-2] = 3
    learner, earlier = taught(vectors, outputs, limited=limited), taught(vectors[:33], outputs[:33])
    assert (learner.undo(1), learner.undo(6)) == ([], [3])
    assert learner.log.records.tobytes() == earlier.log.records.tobytes()
    check_same_answers(learner, earlier)
    assert learner.undo(33) == [0, 1, 2]
    with pytest.raises(InputError, match="not been taught"):
        learner.logits(PROBES)


@pytest.mark.parametrize("limited", [False, True])
def test_removing_a_class_gives_a_learner_that_never_saw_it(limited):
    vectors, outputs = lessons(40, 4)
    learner, others = taught(vectors, outputs, limited=limited), np.array(outputs) != 1
    learner.remove_class(1)
    check_same_answers(learner, taught(vectors[others], [0, 1, 2] * 10))


@pytest.mark.parametrize("slots", [20, 21], ids=["eviction", "removal"])
def test_an_undo_past_an_eviction_or_a_removal_changes_nothing(slots):
    learner = taught(*lessons(21, 3), slots)
    if slots == 21:
        learner.remove_class(2)
        learner.learn(PROBES[:2], [0, 1])
    before = learner.state()
    with pytest.raises(InputError, match="an eviction or a removal came before"):
        learner.undo(3 if slots == 21 else 1)
    assert same_state(learner.state(), before)


@pytest.mark.parametrize("slots", [40, 1000], ids=["full", "with room"])
def test_one_photo_starts_a_class(slots):
    learner = taught(*lessons(60, 3, apart=3), slots, limited=True)
    learner.learn(clouds([3], apart=3), [3])
    assert np.mean(learner.logits(clouds([3] * 50, seed=1, apart=3)).argmax(axis=1) == 3) > 0.9
    assert taught(PROBES[:2], [0, 1]).logits(PROBES[:2]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("select", ["ess", "balanced"])
def test_a_full_buffer_keeps_its_size_and_evens_out_the_classes(select):
    costs = plan_head(24, (), 12, buffer_bytes=1000, select=select)
    learner, outputs = HeadLearner(costs), [0] * 100 + [1] * 3 + [2] * 100
    for vector, output in zip(clouds(outputs), outputs, strict=True):
        learner.learn([vector], [output])
        assert learner.buffer_bytes == learner.state()["records"].nbytes <= 1000
    assert np.abs(np.subtract(learner.log.class_sizes, [17, 3, 17])).max() <= 1


def test_ess_drops_near_copies_first():
    vectors = clouds([0] * 60)
    vectors[20:] = vectors[20] + 0.01 * vectors[20:]

    def distinct_left(select):
        first = {each.tobytes() for each in taught(vectors[:20], [0] * 20).log.records}
        return sum(
            each.tobytes() in first for each in taught(vectors, [0] * 60, 30, select=select).log.records
        )

    assert distinct_left("ess") == 20 > 2 * distinct_left("balanced")


@pytest.mark.slow
def test_a_flush_a_photo_never_overdraws_and_each_photo_counts_at_once():
    costs = plan_head(48, (), 12, buffer_examples=150, backbone_macs=10_000)
    learner, exact = HeadLearner(costs, costs.least_macs), []
    vectors, outputs = lessons(170, 5, 48)
    for number, (vector, output) in enumerate(zip(vectors, outputs, strict=True), 1):
        before = learner.logits([vector])[0] if number > 5 else None
        learner.learn([vector], [output])
        learner.flush()
        exact.append(learner.exact)
        assert learner.counters.spent + learner.counters.balance == number * costs.least_macs
        assert learner.counters.balance >= 0
        if before is not None and not learner.exact and number <= costs.slots:
            assert learner.logits([vector])[0, output] > before[output]
    assert any(exact[120:])
    assert not all(exact[120:])
    assert accuracy(learner, 5) > accuracy(taught(vectors, outputs), 5) - 0.02


@pytest.mark.slow
def test_it_is_as_accurate_as_lda_with_the_whole_covariance():
    vectors, outputs = lessons(400, 10, 200, apart=0.6)
    means = np.stack([vectors[output::10].mean(axis=0) for output in range(10)])
    covariance = np.cov((vectors - means[outputs]).T)
    weights = np.linalg.solve(covariance + 0.4 * covariance.diagonal().mean() * np.eye(200), means.T)
    tests, answers = lessons(2000, 10, 200, seed=99, apart=0.6)
    lda = np.mean((tests @ weights - (means * weights.T).sum(axis=1) / 2).argmax(axis=1) == answers)
    assert lda - 0.01 < accuracy(taught(vectors, outputs), 10, apart=0.6) < 0.95


def test_a_small_class_keeps_its_recall_beside_large_ones():
    def recall(others, seed):
        outputs = [0] * 5 + [1, 2, 3] * others
        learner = taught(clouds(outputs, 48, seed, apart=0.6), outputs)
        return np.mean(learner.logits(clouds([0] * 100, 48, 99, apart=0.6)).argmax(axis=1) == 0)

    assert np.mean([recall(100, seed) - recall(5, seed) for seed in range(6)]) > -0.1


def test_it_knows_its_classes_and_not_others():
    learner = taught(*lessons(100, 5))
    assert learner.known(lessons(500, 5, seed=1)[0]).mean() > 0.88
    assert learner.known(lessons(500, 5, seed=1, world=1, apart=4)[0]).mean() < 0.35


def test_the_linear_form_gives_the_logits():
    learner = taught(*lessons(60, 4))
    weights, bias = learner.linear()
    assert PROBES @ weights.T + bias == pytest.approx(learner.logits(PROBES), abs=1e-3)


@pytest.mark.parametrize(
    ("vectors", "outputs", "message"),
    [
        ([PROBES[0], np.r_[PROBES[1, 1:], np.nan]], [0, 0], "vector 1 has a NaN"),
        ([np.full(24, 1e300)], [0], "past float32's range"),
        (PROBES[:1, :23], [0], "vectors of 24 numbers"),
        ([[1.0], PROBES[0]], [0, 0], "differ in length"),
        (PROBES[0], [0], "vectors of 24 numbers"),
        ([["1"] * 24], [0], "vectors of 24 numbers"),
        (PROBES[:2], [0], "2 vectors and 1 labels"),
        (PROBES[:2], [0, 4], "a class' number"),
        (PROBES, range(1, 13), "room for 12"),
    ],
)
def test_bad_lessons_change_nothing(vectors, outputs, message):
    learner = taught(*lessons(6, 3))
    before = learner.state()
    with pytest.raises((InputError, DoesNotFit), match=message):
        learner.learn(vectors, outputs)
    assert same_state(learner.state(), before)


@pytest.mark.parametrize("limited", [False, True])
def test_a_resumed_learner_equals_an_unbroken_one(limited):
    vectors, outputs = lessons(70, 3)
    first = taught(vectors[:45], outputs[:45], 40, limited)
    first.logits(PROBES)
    resumed = HeadLearner(first.costs, first.macs, state=first.state())
    resumed.learn(vectors[45:], outputs[45:])
    assert same_state(resumed.state(), taught(vectors, outputs, 40, limited).state())


def test_a_state_needs_room_for_its_photos_and_classes():
    learner = taught(*lessons(30, 3))
    for less, needed in ({"slots": 29}, {"buffer": 30 * 27}), ({"max_classes": 2}, {"max_classes": 3}):
        with pytest.raises(DoesNotFit) as refusal:
            HeadLearner(replace(learner.costs, **less), state=learner.state())
        assert refusal.value.needed == needed


@pytest.mark.parametrize("limit", ["ram", "macs"])
def test_a_refusal_names_the_least_limit_that_fits(limit):
    def plan(value):
        return plan_head(368, (), 43, buffer_bytes=300_000, backbone_macs=7_000_000, **{limit: value})

    with pytest.raises(DoesNotFit) as refusal:
        plan(1000)
    least = refusal.value.needed[limit]
    assert {"ram": plan(least).ram_bytes, "macs": plan(least).least_macs}[limit] == least
    with pytest.raises(DoesNotFit):
        plan(least - 1)
