"""Labels photos with an exported file. It needs ONNX Runtime, NumPy and Pillow, and not edgecl or PyTorch.

python examples/onnx_only.py cam.onnx photo.jpg...
"""

import base64
import io
import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main(model: str, *paths: str) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    how, size = about["preprocessing"], session.get_inputs()[0].shape[0]
    batch = size if isinstance(size, int) else 1  # fixed by --batch, or free

    def logits(file: str | io.BytesIO) -> np.ndarray:
        with Image.open(file) as opened:
            photo = ImageOps.exif_transpose(opened)
        if photo.mode.startswith("I;16"):  # `convert` would clip 16 bits
            black, white = how.get("levels", (0, 65535))
            greys = (np.asarray(photo, np.int32) - black) * 256 // (white - black + 1)
            photo = Image.fromarray(greys.clip(0, 255).astype(np.uint8))
        photo = photo.convert("RGBA")
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, how["background"]), photo)
        photo = photo.convert("RGB" if how["colour"] == "RGB" else "L")
        fitted = ImageOps.fit(photo, (how["width"], how["height"]), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(fitted, np.float32)).transpose(2, 0, 1) / 255
        return session.run(None, {"images": pixels[None].repeat(batch, axis=0)})[0][0]

    # The file brings a test photo and its logits, which prove that these are the pixels that it learned from.
    if not np.allclose(
        logits(io.BytesIO(base64.b64decode(about["test_photo"]))), about["test_logits"], 1e-3, 1e-3
    ):
        raise SystemExit("the test photo gives other logits: this is not the model's preprocessing")
    for path in paths:
        print(path, about["classes"][logits(path).argmax()])


if __name__ == "__main__":
    main(*sys.argv[1:])
