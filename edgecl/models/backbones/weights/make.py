"""Makes mobilenetv3-small.npz from timm's float weights.

    python -m edgecl.models.backbones.weights.make timm/mobilenetv3_small_100.lamb_in1k PHOTOS.zip...

Each zip has photos under `train/`, of which some are taken to calibrate on. The shipped file had the
three sets of docs/results.md.
"""

import argparse
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.models.backbones.float_network import FloatNetwork
from edgecl.models.backbones.quantise import round_layers
from edgecl.models.backbones.shipped import CUTS, DEFAULT_INPUT, EXTRA_LAYERS, FILE, Contents, pack
from edgecl.models.backbones.timm import read_timm_blocks

SIDES = (64, 96, 128, 160)
PHOTOS_A_SIDE = 24  # from each zip
GREY_ONE_IN = 8


def calibration_batches(zips: list[Path]) -> Iterator[NDArray[np.uint8]]:
    """Batches (N, H, W, 3) at the sizes that the network is used at, with a few photos in grey."""
    for path in zips:
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if "train/" in name and name.endswith(".jpg"))
            spread = np.linspace(0, len(names) - 1, PHOTOS_A_SIDE * len(SIDES)).astype(int)
            for first, side in enumerate(SIDES):
                photos = []
                for count, index in enumerate(spread[first :: len(SIDES)]):
                    with archive.open(names[index]) as file:
                        photo = Image.open(file).convert("RGB" if count % GREY_ONE_IN else "L").convert("RGB")
                    photos.append(photo.resize((side, side), Image.Resampling.BILINEAR))
                yield np.stack([np.asarray(photo) for photo in photos])


def most_varied(network: FloatNetwork, tensor: int, batches: list[NDArray[np.uint8]]) -> list[int]:
    """The channels of a tensor. Those whose means differ most from photo to photo come first."""
    part = replace(network, layers=network.layers[:tensor], taps=(tensor,))
    spread = np.vstack([part.embed(batch) for batch in batches]).std(axis=0)
    return [int(channel) for channel in np.argsort(-spread)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("network", help="timm/NAME, or a folder with timm's files")
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=FILE)
    options = parser.parse_args(arguments)
    network, blocks = read_timm_blocks(options.network, DEFAULT_INPUT)
    batches = list(calibration_batches(sorted(options.photos)))
    usual = [batch for batch in batches if batch.shape[1] in (96, 128)]
    ends = {cut.blocks[-1]: blocks[cut.blocks[-1]] + EXTRA_LAYERS for cut in CUTS.values()}
    extra = {block: most_varied(network, end, usual) for block, end in ends.items()}
    needed = replace(network, layers=network.layers[: max(ends.values())])
    kept_blocks = {name: tensor for name, tensor in blocks.items() if tensor <= len(needed.layers)}
    contents = Contents(*round_layers(needed, batches), kept_blocks, extra)
    np.savez_compressed(options.out, allow_pickle=False, **pack(contents))


if __name__ == "__main__":
    main()
