import json

import numpy as np
import pytest
from abstraction_networks import pooling, samples
from command_files import cli, run_file, write_chain
from scipy.special import log_softmax, softmax
from study_files import MAGNITUDES

import preshrunk
from preshrunk import InputError, Network, Recipe
from preshrunk.data.original import Original
from preshrunk.formats.samples import Samples
from preshrunk.model.decision import ARGMAX, Decision
from preshrunk.model.linear import Convolution
from preshrunk.training.forward import Differentiable
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Trainer
from preshrunk.training.losses import ValueLoss
from preshrunk.training.magnitude import magnitude_pruned, pruning_rounds
from preshrunk.training.methods import recipe_loss
from preshrunk.training.objectives import Disagreements, Features, Passes
from preshrunk.training.optimizer import Adam
from preshrunk.training.trainable import Trainable

TEACHER = Network.dense(*MAGNITUDES)
DOMAIN = preshrunk.box([-1, -1], [1, 1])
POINTS = samples(TEACHER, 640)
QUICK = {"preset": "thesis", "rate": 0.02, "epochs": 40}


def distilled(recipe, **settings):
    return preshrunk.distill(TEACHER, **{"decision": "argmax", "hidden": [12], "recipe": recipe} | settings)


def test_the_command_writes_a_drop_in_student_and_its_curves(tmp_path):
    net, out = write_chain(tmp_path / "net.onnx", *MAGNITUDES), tmp_path / "small.onnx"
    np.save(tmp_path / "x.npy", POINTS)
    options = ["--inputs", tmp_path / "x.npy", "--decision", "argmin", "--hidden", 5, "--training-steps", 800]
    record = json.loads(
        cli("distill", net, "-o", out, *options, "--curves", tmp_path / "c.png", "--json").stdout
    )
    assert record["measurements"][0]["agreement"]["value"] > 0.95
    assert run_file(out, [0.7, -0.2]) == pytest.approx([0.7, 0.2], abs=0.2)
    assert record["compression"] == pytest.approx((12 + 6 + 12 + 2) / (10 + 5 + 10 + 2))
    assert [record["curve"][at]["steps"] for at in (0, -1)] == [0, 800]
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("decision", [ARGMAX, Decision("argmin")])
def test_the_losses_are_those_of_the_thesis(decision):
    got, wanted = np.random.default_rng(0).normal(size=(2, 50, 2))
    scores, wanted_scores = decision.sign * got, decision.sign * wanted
    oracles = {
        ("soft", 3.0): -(softmax(wanted_scores / 3, axis=1) * log_softmax(scores / 3, axis=1)).sum(axis=1),
        ("hard", None): -log_softmax(scores, axis=1)[np.arange(50), wanted_scores.argmax(axis=1)],
        ("squared", None): np.square(got - wanted).mean(axis=1),
    }
    for (name, temperature), oracle in oracles.items():
        loss = recipe_loss(
            Recipe(preset="thesis", loss=name, temperature=temperature), Original(TEACHER), wanted, decision
        )
        assert np.asarray(loss(got, wanted)) == pytest.approx(oracle, abs=1e-5)


def test_plain_training_is_textbook_adam():
    inputs, wanted = POINTS[:128], TEACHER(POINTS[:128])
    matrix, rate = np.array([[0.3, -0.2], [0.1, 0.4], [0.5, -0.5]]), 0.01
    start = Network.dense([matrix[:2].T], [matrix[2]])
    objectives = [Passes(TransferSet.of(inputs, wanted, None), ValueLoss(np.ones(2)))]
    trainer = Trainer(Trainable.plain(start), objectives, 0, Adam).fork(start, objectives, 0)
    trainer.epoch(20, rate)
    columns, first, second = np.column_stack([inputs, np.ones(128)]), 0, 0
    for step in range(1, 21):
        gradient = columns.T @ (columns @ matrix - wanted) / 128
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        matrix = matrix - rate * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
    assert trainer.network()(inputs) == pytest.approx(columns @ matrix, abs=1e-3)


def test_patience_counts_epochs_since_the_best_validation_loss():
    result = distilled(Recipe(preset="thesis", samples=200, rate=0.1, patience=3), inputs=POINTS)
    losses = [score.validation_loss for score in result.curve[1:]]
    waits = [epoch - np.argmin(losses[: epoch + 1]) for epoch in range(len(losses))]
    assert waits[-1] == 3 > max(waits[:-1])
    assert result.curve[-1].steps == 2 * len(losses)
    assert "units" in result.notes[0]


@pytest.mark.parametrize(("alpha", "follows_labels"), [(0.1, False), (0.9, True)])
def test_alpha_weighs_true_labels_against_the_teacher(alpha, follows_labels):
    contrary = Samples(POINTS, abs(POINTS).argmin(axis=1))
    recipe = Recipe(loss="soft", temperature=0.5, alpha=alpha, transfer="inputs", **QUICK)
    fidelity = distilled(recipe, inputs=contrary).fidelity
    assert (fidelity.accuracy if follows_labels else fidelity.agreement).value > 0.85


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(preset="thesis", patience=500)])
def test_a_time_limit_ends_the_training_early(recipe):
    result = distilled(recipe, domain=DOMAIN, timeout=0.01)
    assert result.hit_time_limit
    assert 0 < result.curve[-1].steps < 15_000
    assert "time limit" in result.notes[-1]


def test_features_and_search_train_together():
    assert (
        distilled(
            Recipe(loss="features", transfer="search", samples=512, **QUICK), inputs=POINTS
        ).fidelity.score
        > 0.9
    )


def test_features_match_whatever_the_order_scale_and_width():
    weights, biases = MAGNITUDES
    twice = Network.dense([3 * np.array(weights[0][::-1] * 2), np.zeros((2, 12))], [np.zeros(12), biases[1]])
    other = Network.dense([np.ones((3, 2)), np.zeros((2, 3))], [np.zeros(3), biases[1]])
    targets = POINTS[:128], TEACHER.values(POINTS[:128])[1]
    same, different = (
        Features(TEACHER, POINTS).loss(Differentiable.of(n), None, targets) for n in (twice, other)
    )
    assert abs(same) < 1e-5 < 0.2 < different


def test_the_search_finds_worse_inputs_and_stays_in_the_domain():
    student, loss = magnitude_pruned(TEACHER, [3]), ValueLoss(np.ones(2))
    boxes = [preshrunk.box([-1, -1], [-0.5, 1]), preshrunk.box([0.5, -1], [1, 1])]
    inputs = POINTS[abs(POINTS[:, 0]) >= 0.5]
    trainer = Trainer(Trainable(student, inputs, np.eye(2)), [], 0)
    found = Disagreements(Original(TEACHER), inputs, boxes, loss).lesson(trainer, 1).inputs
    before, after = (np.square(student(at) - TEACHER(at)).mean() for at in (inputs, found))
    assert after > 1.1 * before
    assert abs(found).max() <= 1 and abs(found[:, 0]).min() >= 0.5


def test_pruning_drops_the_faintest_neurons_and_retrains():
    assert magnitude_pruned(TEACHER, [4])(POINTS) == pytest.approx(abs(POINTS))
    result = distilled(
        Recipe(prune=True, preset="thesis", loss="squared", samples=128, epochs=2), hidden=[5], inputs=POINTS
    )
    assert result.network.hidden_widths == (5,)
    assert result.fidelity.rms_error.value < 0.02
    deep = Network.dense(
        [np.ones((30, 2)), np.ones((10, 30)), np.ones((2, 10))], [np.ones(n) for n in (30, 10, 2)]
    )
    assert pruning_rounds(deep, 8)[-1] == (6, 2)


def test_a_convolutional_teacher_gets_a_convolutional_student(tmp_path):
    teacher = pooling(tmp_path)
    recipe = Recipe(training_steps=400, transfer="mixes", samples=512)
    result = preshrunk.distill(teacher, inputs=samples(teacher), channels=[2], recipe=recipe)
    assert isinstance(result.network.layers[0].terms[0].map, Convolution)
    assert result.curve[-1].training_loss < 0.9 * result.curve[0].training_loss
    with pytest.raises(InputError, match="chain of dense"):
        preshrunk.distill(teacher, inputs=samples(teacher), hidden=[4], recipe=Recipe(prune=True))


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_a_run_that_diverges_writes_nothing(tmp_path, rate):
    recipe = Recipe(preset="thesis", loss="squared", samples=128, epochs=2, rate=rate)
    with pytest.raises(InputError, match="diverged"):
        distilled(recipe, inputs=POINTS, output=tmp_path / "small.onnx", curves=tmp_path / "curves.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("recipe", "settings", "cause"),
    [
        ({"loss": "sotf"}, {}, "'sotf'"),
        ({"temperature": 2}, {}, "soft loss"),
        ({"epochs": 2}, {}, "thesis preset"),
        ({"loss": "hard"}, {"decision": None}, "need decisions"),
        ({"alpha": 0.5}, {}, "have labels"),
        ({"transfer": "mixes"}, {}, "real inputs"),
        ({"samples": 10**12}, {}, "limited"),
        ({"prune": True}, {"hidden": [3, 3]}, "keeps every layer"),
        ({}, {"neurons": 3}, "Give one of them"),
        ({}, {"hidden": None}, "give a size"),
        ({}, {"domain": None}, "--domain"),
        ({}, {"curves": "curves.csv"}, r"\.png"),
    ],
)
def test_bad_settings_are_refused(recipe, settings, cause):
    with pytest.raises(InputError, match=cause):
        distilled(Recipe(**recipe), **{"domain": DOMAIN} | settings)


def test_the_teacher_is_never_overwritten(tmp_path):
    net = write_chain(tmp_path / "net.onnx", *MAGNITUDES)
    with pytest.raises(InputError, match="is an input"):
        preshrunk.distill(net, net, domain=DOMAIN, hidden=[3])
