import json
import re

import numpy as np
import pytest
from PIL import Image

import edgecl
from edgecl.budget.devices import built_in_devices
from edgecl.data.read import read_dataset
from edgecl.evaluation.report import all_metrics
from edgecl.export.runtime import run_onnx
from edgecl.recipe.fields import FIELDS

QUICK = ("--model", "compact", "--width", "8")


def save_photos(folder, split, classes):
    for label, name in classes.items():
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(split.images[split.labels == label][:100]):
            Image.fromarray(image[..., 0]).save(folder / name / f"{index}.png")
    return folder


@pytest.mark.slow
def test_run_writes_four_files_that_agree(cli, small_npz, tmp_path):
    limits = ("--ram", "1MiB", "--buffer", "20KB", "--macs", "2M", "--class-order", "9,8,7,6,5,4,3,2,1,0")
    report = json.loads(cli("run", small_npz, *QUICK, *limits, "--out", tmp_path, "--json"))
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.json",
        "report.html",
        "learner.ecl",
        "model.onnx",
    }
    assert report == json.loads((tmp_path / "report.json").read_text())

    used, tasks, matrix = report["used"], report["tasks"], report["accuracy_matrix"]
    assert report["limits"] == {
        "ram_bytes": 2**20,
        "buffer_bytes": 20_000,
        "macs_per_image": 2e6,
        "buffer_examples": None,
    }
    assert used["ram_bytes"] <= 2**20
    assert max(task["buffer_bits"] for task in tasks) <= used["buffer_bits"] <= 160_000
    assert (
        sum(task["macs"] for task in tasks) == used["macs_total"] == 400 * used["macs_per_image"] <= 400 * 2e6
    )
    assert report["dataset_bits"] == 400 * 784 * 8
    one_pass = json.loads(cli("profile", *QUICK, "--input", "1x28x28", "--json"))["train_macs"]
    assert [task["pass_macs"] for task in tasks] == [task["images"] * one_pass for task in tasks]
    assert [row.count(None) for row in matrix] == [4, 3, 2, 1, 0]
    assert report["metrics"] == all_metrics(matrix, tasks, report["dataset_bits"], report["epsilon"])
    assert set(report["classes"][:2]) == {"Ankle boot", "Bag"}

    data = read_dataset(small_npz)
    truth = np.array(data.names(data.test.labels))
    outputs = run_onnx((tmp_path / "model.onnx").read_bytes(), data.test.images, 50).argmax(axis=1)
    for answers in (
        np.array(report["classes"])[outputs],
        edgecl.load(tmp_path / "learner.ecl").predict(data.test.images),
    ):
        assert np.mean(truth == answers) == pytest.approx(report["metrics"]["final_accuracy"])
    assert np.trace(report["confusion"]) / 200 == pytest.approx(report["metrics"]["final_accuracy"])

    # The recorded recipe repeats the run.
    fields = [f"--set={name}={report['config'][name]}" for name in FIELDS]
    summary = cli("run", small_npz, *fields, *limits, "--out", tmp_path / "again")
    assert (tmp_path / "again/learner.ecl").read_bytes() == (tmp_path / "learner.ecl").read_bytes()
    assert f"{report['metrics']['final_accuracy']:.1%}" in summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "classes", "pictures"), [("replay", 3, 6), ("finetune", 3, 0), ("replay", 40, 80)]
)
def test_the_page_is_offline_and_names_stay_text(cli, fashion, tmp_path, method, classes, pictures):
    names = [f'<script src="//{index}">' for index in range(classes)]
    images, labels = fashion.train.images[: 3 * classes], np.arange(3 * classes) % classes
    np.savez(tmp_path / "<b>.npz", x_train=images, y_train=labels, classes=names)
    options = ("--model", "mlp", "--method", method, "--out", tmp_path, "--json")
    report = json.loads(cli("run", tmp_path / "<b>.npz", *options))
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;b&gt;.npz" in page
    assert page.count("&lt;script") >= 2 * classes
    wrong = round(classes * (1 - report["metrics"]["final_accuracy"]))  # one image of each class is held out
    sources = ["data:image/jpe"] * min(wrong, 30) + ["data:image/png"] * pictures
    assert re.findall(r'(?:src|href)="(.{14})', page) == sources


@pytest.mark.slow
def test_learn_teach_more_predict_and_export(cli, fashion, tmp_path):
    state, options = tmp_path / "cam.ecl", (*QUICK, "--ram", "2MiB", "--input", "1x28x28", "--set", "batch=4")
    first = save_photos(tmp_path / "first", fashion.train, {1: "trouser", 7: "sneaker"})
    assert "2 of at most 12" in cli("learn", state, first, *options)
    more = save_photos(tmp_path / "more", fashion.train, {8: "bag"})
    assert json.loads(cli("learn", state, more, *options, "--json"))["new_classes"] == ["bag"]

    test = save_photos(tmp_path / "test", fashion.test, {1: "trouser", 7: "sneaker", 8: "bag"})
    answers = json.loads(cli("predict", state, test, "--json"))
    assert np.mean([answer["label"] in answer["path"] for answer in answers]) > 0.8
    assert all(1 / 3 <= answer["confidence"] <= 1 for answer in answers)
    assert cli("predict", state, answers[0]["path"]).split()[1] == answers[0]["label"]
    exported = json.loads(
        cli("export", state, "--to", "onnx", "--out", tmp_path / "cam.onnx", "--batch", 1, "--json")
    )
    assert exported["bytes"] == (tmp_path / "cam.onnx").stat().st_size


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("run data.npz", 2, "--out"),
        ("run nowhere.npz --out .", 2, "nowhere.npz: No such file"),
        ("run report.json --out .", 2, "report.json: not an export of Label Studio"),
        ("run . --out .", 2, "subfolder of photos"),
        ("run --out report.json", 2, "is a file, where a folder"),
        (f"run {'n' * 300} --out .", 2, "name too long"),
        ("run --out . --ram 32M", 2, "--ram must be a size"),
        ("run --out . --tasks 11", 2, "--tasks"),
        ("run --out . --per-class 0", 2, "--per-class"),
        ("run --out . --class-order 1,2", 2, "'0' is missing"),
        ("run --out . --class-order 1,1", 2, "stands twice"),
        ("run --out . --class-order hat", 2, "'hat' is not a class"),
        ("run --out . --input 3x32x32", 2, "--input is for photos"),
        ("run --out . --set flip", 2, "KEY=VALUE"),
        ("run --out . --config report.json", 2, "report.json: "),
        ("run --out . --preset best", 2, "preset must be one of"),
        ("run --out . --device uno", 2, "--device must be"),
        ("run --out . --reserve 1KB", 2, "--reserve needs"),
        ("run --out . --images-per-second 1", 2, "--images-per-second needs"),
        ("run --out new --ram 1MiB", 3, "MiB of RAM"),
        ("run --out new --macs 1K", 3, "MACs an image"),
        ("run --out new --buffer 10", 3, "buffer of at least"),
        ("run --out new --ram 32MiB --max-classes 9", 3, "at least 10"),
        ("learn report.json data.npz", 2, "report.json: not an edgecl state"),
        ("learn cam.ecl data.npz --ram 9MiB", 2, "ram_bytes is 4194304"),
        ("learn cam.ecl data.npz --model compact", 2, "model is mlp"),
        ("learn cam.ecl data.npz --method replay", 2, "prior is True"),
        ("learn cam.ecl data.npz", 3, "max_classes of at least 3"),
        ("learn cam.ecl named.npz", 2, "all text or all whole"),
        ("learn cam.ecl wide.npz", 2, "cam.ecl takes 1x8x8"),
        ("predict cam.ecl report.json", 2, "report.json: not an image"),
        ("predict cam.ecl .", 2, "no photos"),
        ("export cam.ecl --out cam.ecl", 2, "state file itself"),
        ("export cam.ecl --out .", 2, "is a folder"),
        ("export none.ecl --out model.onnx", 2, "none.ecl: No such file"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(cli, tmp_path, monkeypatch, command, status, message):
    monkeypatch.chdir(tmp_path)
    images = np.zeros((3, 8, 8), np.uint8)
    np.savez("data.npz", x_train=images, y_train=[0, 1, 2])
    np.savez("named.npz", x_train=images, y_train=["a\nb"] * 3)
    np.savez("wide.npz", x_train=images.repeat(2, axis=2), y_train=[0] * 3)
    (tmp_path / "report.json").write_text("{}")
    learner = edgecl.Learner((1, 8, 8), 2, model="mlp", limits=edgecl.Limits(ram="4MiB"))
    learner.learn(images, [0, 1, 1])
    learner.save("cam.ecl")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli(*command.split(), status=status)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_profile_adds_up_and_is_what_a_learner_uses(cli):
    profile = json.loads(cli("profile", "--ram", "8MiB", "--macs", "330M", "--json"))
    sizes = [profile[name] for name in ("parameters", "forward_macs", "train_macs", "fits")]
    assert sizes == [1_094_750, 54_621_760, 163_312_320, True]
    learner = edgecl.Learner(limits=edgecl.Limits(ram="8MiB", macs="330M"))
    assert sum(profile["ram"].values()) == profile["ram_bytes"] == learner.usage().ram_bytes
    assert sum(profile["macs"].values()) == profile["macs_per_image"]
    ram, macs = re.search(r"with (\S+) of RAM and (\S+) MACs", cli("profile", "--ram", "8MiB")).groups()
    assert "lowered" not in cli("profile", "--ram", ram, "--macs", macs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--model compact --ram 200KiB",
        "--model mlp --macs 9K --ram 1KB",
        "--model compact --buffer 9 --device portenta-h7",
        "--model compact --buffer 9 --ram 100KB --reserve 50KB",
        "--model compact --buffer 9MB --device stm32f746",
        "--model compact --width 8 --device rp2350 --images-per-second 9999",
        "--model compact --device nrf52840",
    ],
)
def test_profiles_advice_works(cli, options):
    cli("profile", *options.split(), "--json", status=3)
    profile = json.loads(cli.out)
    assert not profile["fits"]
    with_flags = [advice for advice in profile["advice"] if not advice.startswith("a device with")]
    assert with_flags
    for advice in with_flags:
        flags = re.search(r": (.*) \(", advice)[1].split()
        assert "FITS." in cli("profile", *options.split(), *flags)
        assert "--device" not in options or not {"--ram", "--macs"} & set(flags)


@pytest.mark.slow
def test_a_device_supplies_the_limits_and_flags_override_it(cli, tmp_path):
    def limits(*options):
        return json.loads(cli("profile", *QUICK, *options, "--json"))["limits"]

    portenta = limits("--device", "Portenta-H7", "--reserve", "1MiB", "--images-per-second", "2")
    assert (portenta["ram_bytes"], portenta["macs_per_image"]) == (7 * 2**20 - 300_000, 136_500_000)
    assert limits("--device", "rp2350")["ram_bytes"] == (512 - 16) * 1024
    assert limits("--device", "rp2350", "--ram", "2MB")["ram_bytes"] == 2_000_000
    (tmp_path / "board.toml").write_text('RAM = "2 MB"\nflash = "500KB"\n')
    assert limits("--device", tmp_path / "board.toml", "--buffer", "50KB")["ram_bytes"] == 1_950_000
    assert "of flash" in cli("profile", *QUICK, "--device", tmp_path / "board.toml", status=3)


def test_the_average_goes_if_the_flash_cannot_hold_it(cli, tmp_path):
    (tmp_path / "board.toml").write_text('ram = "32MiB"\nflash = "16MiB"\n')
    assert json.loads(cli("profile", "--device", tmp_path / "board.toml", "--json"))["config"]["average"] == 0


def test_devices_marks_unverified_figures(cli):
    lines = {line.split()[0]: line for line in cli("devices").splitlines() if line}
    assert len(built_in_devices().keys() & lines.keys()) == 10
    assert lines["esp32-s3"].split()[1:3] == ["8MiB*", "14MiB*"]
    assert lines["portenta-h7"].split()[1:5] == ["8MiB", "7MiB", "273M*", "768KiB"]
