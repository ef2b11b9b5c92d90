import gzip
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image
from streams import patterns

from edgecl import InputError
from edgecl.data.photo_file import read_photo
from edgecl.data.read import listed, read_dataset

IMAGES = patterns(12, (3, 32, 32))[0]
LABELS = np.arange(12, dtype=np.uint8) % 3


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **{"x_train": IMAGES, "y_train": LABELS} | arrays)
    return folder / "data.npz"


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def photos(folder, counts):
    """Each photo's red level is its class's place in `counts`."""
    for place, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (20 + index, 30), (place, index, 0)).save(folder / name / f"{index}.PNG")


def test_the_sample_is_balanced(fashion):
    assert (fashion.shape, fashion.classes[9]) == ((1, 28, 28), "Ankle boot")
    assert np.bincount(fashion.train.labels).tolist() == [300] * 10
    assert np.bincount(fashion.test.labels).tolist() == [100] * 10


@pytest.mark.parametrize(
    ("arrays", "classes"),
    [
        ({}, [0, 1, 2]),
        ({"y_train": LABELS[:, None] * 500.0 + 7}, [7, 507, 1007]),
        ({"y_train": np.array(["a", "b", "c"])[LABELS]}, ["a", "b", "c"]),
        ({"classes": [b"z", b"y", b"x", b"unused"]}, ["z", "y", "x"]),
    ],
)
def test_npz(arrays, classes, tmp_path):
    data = read_dataset(npz(tmp_path, **arrays))
    assert (data.classes, data.train.labels.tolist(), data.test) == (classes, LABELS.tolist(), None)
    assert np.array_equal(data.train.images, IMAGES)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": IMAGES / 255}, "must be uint8"),
        ({"x_train": IMAGES.transpose(0, 3, 1, 2)}, "N x H x W x 3"),
        ({"x_train": IMAGES[:0], "y_train": LABELS[:0]}, "no training images"),
        ({"y_train": LABELS[:5]}, "12 train images"),
        ({"y_train": LABELS / 2}, "whole number"),
        ({"y_train": LABELS.astype(object)}, "y_train is not a plain array"),
        ({"x_test": IMAGES}, "no y_test"),
        ({"x_test": IMAGES[:, :9], "y_test": LABELS}, "test images are 9x32x3"),
        ({"x_test": IMAGES, "y_test": LABELS + 1}, "label 3 has test images but no training"),
        ({"classes": ["a", "b"]}, "label 2 has no class name"),
        ({"classes": ["a", "b", "a"]}, "'a' stands twice"),
    ],
)
def test_a_bad_npz_is_named(arrays, message, tmp_path):
    with pytest.raises(InputError, match=rf"data\.npz: .*{message}"):
        read_dataset(npz(tmp_path, **arrays))


def test_a_cut_or_oversized_npz_is_refused(tmp_path, monkeypatch):
    path = npz(tmp_path)
    with monkeypatch.context() as small:
        small.setattr("edgecl.data.dataset.LARGEST_DATA_BYTES", 1000)
        small.delattr(zipfile.ZipFile, "open")  # nothing may be unpacked
        with pytest.raises(InputError, match="at most 1,000 bytes"):
            read_dataset(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        read_dataset(path)


def test_idx_packed_or_not(tmp_path):
    grey = IMAGES[..., 0]
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(grey)))
    with pytest.raises(InputError, match="train labels is missing"):
        read_dataset(tmp_path)
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(LABELS))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(grey[:2]))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(LABELS[:2]))
    data = read_dataset(tmp_path)
    assert np.array_equal(data.train.images[..., 0], grey)
    assert data.test.labels.tolist() == [0, 1]
    huge = bytes([0, 0, 8, 3]) + struct.pack(">3I", 10**9, 28, 28)
    for content, cause in (
        (idx(grey)[:-1], "its length"),
        (b"PK", "not an IDX"),
        (b"", "not an IDX"),
        (huge, "at most"),
    ):
        (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
        with pytest.raises(InputError, match=f"t10k-images-idx3-ubyte: .*{cause}"):
            read_dataset(tmp_path)


def test_cifar_binaries(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    records = np.hstack([LABELS[:, None], IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)])
    for name, rows in {
        "data_batch_1": records[:5],
        "data_batch_2": records[5:],
        "test_batch": records[:2],
    }.items():
        rows.tofile(folder / f"{name}.bin")
    (folder / "batches.meta.txt").write_bytes("\r\n".join("abcdefghij\n").encode("utf-8-sig"))
    data = read_dataset(tmp_path)
    assert (data.classes, len(data.test)) == (["a", "b", "c"], 2)
    assert np.array_equal(data.train.images, IMAGES)
    (folder / "test_batch.bin").write_bytes(records.tobytes()[:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin: its length"):
        read_dataset(folder)


def test_class_folders_are_shuffled_and_their_litter_ignored(tmp_path):
    photos(tmp_path, {"2": 8, "10": 8, "Bär": 8, "train": 8, ".cache": 1, "__MACOSX": 1, "empty": 0})
    for litter in ("2/._0.PNG", "2/Thumbs.db", "notes.txt"):
        (tmp_path / litter).write_text("litter")
    data = read_dataset(tmp_path, (3, 8, 8))
    assert (data.classes, data.shape, data.test) == (["2", "10", "Bär", "train"], (3, 8, 8), None)
    assert data.train.images[:, 0, 0, 0].tolist() == data.train.labels.tolist() != sorted(data.train.labels)
    assert read_dataset(tmp_path, seed=1).train.labels.tolist() != data.train.labels.tolist()


def test_train_and_test_folders(tmp_path):
    photos(tmp_path / "Train", {"a": 3, "b": 3})
    photos(tmp_path / "TEST", {"b": 2})
    assert read_dataset(tmp_path).test.labels.tolist() == [1, 1]
    (tmp_path / "Train/a/cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=r"cut\.jpg: not an image"):
        read_dataset(tmp_path)
    photos(tmp_path / "TEST", {"c": 1})
    with pytest.raises(InputError, match="class 'c' has no training photos"):
        read_dataset(tmp_path)


def test_photos_are_counted_without_being_opened(tmp_path, monkeypatch):
    photos(tmp_path / "train", {"a": 3, "b": 1})
    photos(tmp_path / "test", {"b": 2})
    monkeypatch.delattr(Image, "open")
    found = listed(tmp_path)
    assert (found.classes, found.sizes, len(found)) == (["a", "b"], {"a": 3, "b": 1}, 6)
    assert listed(path := npz(tmp_path)) == path


def test_other_names_for_the_splits(tmp_path):
    for split, count in {"seg_Training": 3, "Valid": 1, "testset": 2}.items():
        photos(tmp_path / split, {"a": count, "b": count})
    data = read_dataset(tmp_path)
    assert (data.classes, len(data.train), len(data.test)) == (["a", "b"], 6, 4)


@pytest.mark.parametrize(
    ("folders", "message"),
    [(("unzipped/a", "unzipped/b"), "holds only unzipped"), (("car/day1", "train/day1"), "car beside it")],
)
def test_an_unclear_layout_is_not_guessed(folders, message, tmp_path):
    photos(tmp_path, dict.fromkeys(folders, 2))
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_photos_as_saved_equal_the_clean_one(tmp_path):
    grey = np.kron(np.array([[255, 0, 40], [90, 160, 220]], np.uint8), np.ones((8, 8), np.uint8))
    clean, sideways = Image.fromarray(grey), Image.Exif()
    sideways[0x0112] = 6
    clean.rotate(90, expand=True).save(tmp_path / "sideways.jpg", exif=sideways, quality=100)
    for name in ("deep.png", "deep.pgm"):
        Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / name)
    clean.convert("RGB").convert("CMYK").save(tmp_path / "print.tif")
    clean.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.dstack([grey % 255, (grey < 255) * np.uint8(255)])).save(tmp_path / "clear.png")
    Image.fromarray(np.pad(grey, ((0, 0), (5, 5)))).save(tmp_path / "wide.bmp")
    for path in tmp_path.iterdir():
        assert np.abs(read_photo(path, (3, 16, 24)) - grey[:, :, None].astype(int)).max() <= 1, path.name


def test_a_huge_photo_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    with pytest.raises(InputError, match=r"huge\.pgm: .*250,000,000 pixels"):
        read_photo(tmp_path / "huge.pgm", (3, 8, 8))
