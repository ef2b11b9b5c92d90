"""Public data sets, on small files in their publishers' layouts. Downloads come from a loopback server."""

import gzip
import hashlib
import shutil
import socket
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image
from test_data import IMAGES, idx

from edgecl import InputError
from edgecl.data import downloads
from edgecl.data.read import LAYOUTS, read_dataset

DIGITS = np.arange(12, dtype=np.uint8) % 10
FINE_NAMES = [f"fine_{label}" for label in range(100)]
WNIDS = ["n01440764", "n01443537", "n01484850"]
VAL = {"ILSVRC2012_val_00000001": 1, "ILSVRC2012_val_00000002": 0, "ILSVRC2012_val_00000003": 1}
SOLUTION = "ImageId,PredictionString\n" + "".join(
    f"{name},{WNIDS[place]} 1 2 30 40 {WNIDS[place]} 5 6 70 80 \n" for name, place in reversed(VAL.items())
)


def svhn(folder, **arrays):
    folder.mkdir(exist_ok=True)
    for part, count in {"train": 12, "test": 3}.items():
        labels = np.where(DIGITS == 0, 10.0, DIGITS)[:count, None]
        content = {"X": IMAGES[:count].transpose(1, 2, 3, 0), "y": labels} | arrays
        present = {name: array for name, array in content.items() if array is not None}
        scipy.io.savemat(folder / f"{part}_32x32.mat", present, do_compression=True)
    return folder


def cifar100(root):
    folder = root / "cifar-100-binary"
    folder.mkdir(parents=True)
    records = np.column_stack([DIGITS % 2, DIGITS * 11, IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)])
    records.tofile(folder / "train.bin")
    records[:3].tofile(folder / "test.bin")
    (folder / "fine_label_names.txt").write_text("\n".join(FINE_NAMES) + "\n\n")
    return folder


def photo(path, place):
    """Its grey level tells its class."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (9, 7), 100 * place).save(path)


def imagenet(root, inner="", val="val", test="test"):
    """Two classes. `val` may place a photo by its {wnid}."""
    for place, wnid in enumerate(WNIDS[:2]):
        for index in range(2):
            photo(root / "train" / wnid / inner / f"{wnid}_{index}.JPEG", place)
    for name, place in VAL.items():
        photo(root / val.format(wnid=WNIDS[place]) / f"{name}.JPEG", place)
    photo(root / test / "ILSVRC2012_test_00000001.JPEG", 2)


def assert_imagenet(path):
    data = read_dataset(path, (3, 4, 4))
    assert (data.classes, len(data.train), sorted(data.test.labels)) == (WNIDS[:2], 4, [0, 1, 1])
    for split in (data.train, data.test):
        assert (split.images[:, 0, 0, 0] / 100).round().tolist() == split.labels.tolist()


def test_svhn_has_its_zero_back_and_ignores_extra(tmp_path):
    (svhn(tmp_path) / "extra_32x32.mat").write_text("never opened")
    data = read_dataset(tmp_path)
    assert (data.classes, data.train.labels.tolist()) == ([*range(10)], DIGITS.tolist())
    assert np.array_equal(data.train.images, IMAGES)
    assert np.array_equal(data.test.images, IMAGES[:3])
    with pytest.raises(InputError, match="name the folder"):
        read_dataset(tmp_path / "train_32x32.mat")
    (tmp_path / "train_32x32.mat").unlink()
    with pytest.raises(InputError, match=r"train_32x32\.mat is missing"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": None}, "mat: has no array of numbers called y"),
        ({"X": {"a": 1}}, "mat: has no array of numbers called X"),
        ({"X": IMAGES}, "mat: X must be 32x32x3xN, not 12x32x32x3"),
        ({"y": DIGITS + 5}, "mat: y must hold digits, .* not 11"),
        ({"y": DIGITS[:5]}, "12 train images"),
        ({"X": IMAGES.transpose(1, 2, 3, 0) / 255}, "must be uint8"),
    ],
)
def test_a_bad_svhn_is_named(arrays, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_dataset(svhn(tmp_path, **arrays))


def test_a_damaged_or_oversized_svhn_is_refused(tmp_path, monkeypatch):
    path = svhn(tmp_path) / "test_32x32.mat"
    whole = path.read_bytes()
    for content, cause in (
        (b"", "not a MATLAB file"),
        (b"<html>Not found</html>" * 20, "not a MATLAB file"),
        (whole[:150], "not a MATLAB file|has no array"),
        (whole[:-3], "not a MATLAB file"),
        (whole[:400] + bytes(50) + whole[450:], "not a MATLAB file"),
        (whole[:124] + b"\x00\x02IM" + whole[128:], "MATLAB's version 7.3"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"test_32x32\.mat: ({cause})"):
            read_dataset(tmp_path)
    path.write_bytes(whole)
    monkeypatch.setattr("edgecl.data.dataset.LARGEST_DATA_BYTES", 40_000)  # either file alone would fit
    monkeypatch.delattr(scipy.io, "loadmat")  # nothing may be unpacked
    with pytest.raises(InputError, match="at most 40,000 bytes"):
        read_dataset(tmp_path)


def test_cifar100_has_the_fine_labels(tmp_path):
    folder = cifar100(tmp_path)
    data = read_dataset(tmp_path)
    assert (data.classes, data.test.labels.tolist()) == (FINE_NAMES[::11], [0, 1, 2])
    assert np.array_equal(data.train.images, IMAGES)
    (folder / "fine_label_names.txt").unlink()
    assert read_dataset(folder).classes == [*range(0, 100, 11)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.bin", bytes(3073), r"test\.bin: .* CIFAR-100's 3074-byte records"),
        ("train.bin", bytes([0, 100]) + bytes(3072), "has test images but no training"),
        ("fine_label_names.txt", b"apple\n", "txt: must list 100 class names"),
        ("fine_label_names.txt", b"\x81\x8d\x90", "txt: not text"),
        ("data_batch_1.bin", b"", "holds CIFAR-10 and CIFAR-100"),
    ],
    ids=["cut", "label", "names", "no text", "two sets"],
)
def test_a_bad_cifar100_is_named(name, content, message, tmp_path):
    (cifar100(tmp_path) / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_cifar_pickles_are_not_read(tmp_path):
    (tmp_path / "cifar-100-python").mkdir()
    for name in ("train", "test", "meta"):
        (tmp_path / "cifar-100-python" / name).touch()
    with pytest.raises(InputError, match=r"cifar-100-python: .* is a pickle"):
        read_dataset(tmp_path)
    cifar100(tmp_path)
    assert len(read_dataset(tmp_path).train) == 12


@pytest.mark.parametrize("val", ["val/{wnid}", "val/{wnid}/images", "val/images/{wnid}"])
def test_imagenet_with_a_sorted_val(val, tmp_path):
    imagenet(tmp_path, val=val)
    assert_imagenet(tmp_path)


def test_kaggles_tree_from_any_level_and_with_fewer_classes(tmp_path, monkeypatch):
    inner = tmp_path / "ILSVRC/Data/CLS-LOC"
    imagenet(inner)
    (tmp_path / "ILSVRC/Annotations/CLS-LOC/train").mkdir(parents=True)
    photo(inner / "val/ILSVRC2012_val_00000004.JPEG", 2)
    (tmp_path / "LOC_val_solution.csv").write_text(f"{SOLUTION}ILSVRC2012_val_00000004,{WNIDS[2]} 1 2 3 4\n")
    monkeypatch.chdir(inner)
    for folder in (Path(), *inner.parents[:3]):
        assert_imagenet(folder)


def test_tiny_imagenet(tmp_path):
    imagenet(tmp_path, "images", "val/images", "test/images")
    (tmp_path / "train" / WNIDS[0] / f"{WNIDS[0]}_boxes.txt").write_text("boxes")
    lines = [f"{name}.JPEG\t{WNIDS[place]}\t0\t32\t44\t62\n" for name, place in VAL.items()]
    (tmp_path / "val/val_annotations.txt").write_text("".join(lines))
    assert_imagenet(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SOLUTION.replace("\n", "\r\n"),
        "Labels\n,\n\n" + SOLUTION.replace(",", ";"),
        SOLUTION.upper(),
        SOLUTION.split("\n", 1)[1] * 2,
        "".join(f'7,"{WNIDS[place]}","val/{name}.jpeg"\n' for name, place in VAL.items()),
    ],
    ids=["windows", "spreadsheet", "capitals", "twice", "other columns"],
)
def test_a_label_list_as_saved_again(text, tmp_path):
    imagenet(tmp_path)
    (tmp_path / "loc_val_solution.CSV").write_bytes(text.encode())
    assert_imagenet(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOLUTION.replace("00000002", "2"), r"has no line for ILSVRC2012_val_00000002\.JPEG"),
        (SOLUTION.replace(WNIDS[0], "tench"), "line 3 has no WordNet ID"),
        (f"{SOLUTION}ILSVRC2012_val_00000001,{WNIDS[0]}", f"line 5 .* an earlier one {WNIDS[1]}"),
        (SOLUTION.replace("n014", "n099"), "none of its classes"),
        (SOLUTION + "\n" * 1000, "a list may have at most 1,000 bytes"),
    ],
    ids=["missing", "no class", "two classes", "other classes", "long"],
)
def test_a_bad_label_list_is_named(text, message, tmp_path, monkeypatch):
    monkeypatch.setattr("edgecl.data.lists.LARGEST_LIST_BYTES", 1000)
    imagenet(tmp_path)
    (tmp_path / "LOC_val_solution.csv").write_text(text)
    with pytest.raises(InputError, match=rf"LOC_val_solution\.csv: {message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("inner", ["", "images"])
def test_photos_without_labels_are_no_test_set_and_no_class(inner, tmp_path):
    imagenet(tmp_path, inner, f"val/{inner}", f"test/{inner}")
    data = read_dataset(tmp_path)
    assert (data.classes, len(data.train), data.test) == (WNIDS[:2], 4, None)
    (tmp_path / "val").rename(tmp_path / "train/val")
    with pytest.raises(InputError, match="val looks like a test set"):
        read_dataset(tmp_path / "train")


def test_too_many_photos_are_refused_before_all_are_listed(tmp_path, monkeypatch):
    imagenet(tmp_path)
    monkeypatch.delattr("edgecl.data.folders._Layout._test")
    with pytest.raises(InputError, match=r"train: .* 3 photos of 3x20000x20000.* --input"):
        read_dataset(tmp_path, (3, 20_000, 20_000))


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Publishes a folder's files on loopback, as those of whichever set is asked for."""
    served, files = tmp_path / "site", {}
    served.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(downloads, "published_files", lambda name: files)

    def publish():
        for path in sorted(served.iterdir()):
            files[f"http://127.0.0.1:{server.server_port}/{path.name}"] = hashlib.md5(
                path.read_bytes()
            ).hexdigest()

    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield served, publish
        server.shutdown()


def mnist(folder):
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[..., 0])))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(DIGITS)))


def cifar100_archive(folder):
    with tarfile.open(folder / "cifar-100-binary.tar.gz", "w:gz") as archive:
        archive.add(cifar100(folder.parent / "unpacked"), "cifar-100-binary")


@pytest.mark.parametrize(
    ("name", "write", "last_class"),
    [
        ("MNIST", mnist, 9),
        ("Fashion-MNIST", mnist, "Ankle boot"),
        ("cifar100", cifar100_archive, "fine_99"),
        ("svhn", svhn, 9),
    ],
)
def test_a_name_is_downloaded_once(name, write, last_class, site, capsys):
    served, publish = site
    write(served)
    publish()
    data = read_dataset(Path(name))
    assert (data.classes[-1], data.train.labels.tolist()) == (last_class, DIGITS.tolist())
    out, err = capsys.readouterr()
    assert (out, err.split(" to ")[0]) == ("", f"downloading {name.lower()}")
    shutil.rmtree(served)
    assert read_dataset(Path(name.upper())).classes == data.classes
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("spoil", "cause"), [(Path.unlink, "404"), (lambda path: path.write_text("?"), "corrupted")]
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(spoil, cause, site, tmp_path):
    served, publish = site
    path = svhn(served) / "train_32x32.mat"  # the second file
    whole = path.read_bytes()
    publish()
    spoil(path)
    with pytest.raises(InputError, match=rf"^svhn: could not download \S*train_32x32\.mat .*{cause}.*copy$"):
        read_dataset(Path("svhn"))
    assert not list((tmp_path / "cache/hub/edgecl").iterdir())
    path.write_bytes(whole)
    assert len(read_dataset(Path("svhn")).train) == 12


def test_a_silent_server_is_given_up(site, monkeypatch):
    monkeypatch.setattr(downloads, "SILENT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/train_32x32.mat"
        monkeypatch.setattr(downloads, "published_files", lambda name: {url: "0" * 32})
        with pytest.raises(InputError, match="timed out"):
            read_dataset(Path("svhn"))
    assert socket.getdefaulttimeout() is None


def test_only_a_bare_name_that_is_no_path_is_downloaded(site, tmp_path):
    svhn(tmp_path / "mnist")
    assert read_dataset(Path("mnist")).shape == (3, 32, 32)
    for name, message in {"data/svhn": "No such file", "cifar-10": "not one of mnist, .* cifar10"}.items():
        with pytest.raises(InputError, match=message):
            read_dataset(Path(name))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("name", "count"), [*zip(downloads.PUBLIC_SETS, (4, 4, 1, 1, 2), strict=True)])
def test_each_public_set_lists_files_that_can_be_read(name, count):
    files = downloads.published_files(name)
    assert len(files) == count
    for url, md5 in files.items():
        file = url.rpartition("/")[2]
        assert file.endswith("-binary.tar.gz") or any(names.fullmatch(file) for names, _ in LAYOUTS.values())
        assert len(bytes.fromhex(md5)) == 16
