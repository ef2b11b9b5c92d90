"""A network that ONNX Runtime or LiteRT runs whole. edgecl knows only its shapes and its costs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError, checked_integer
from edgecl.models.backbones.files.features import LARGEST_FEATURES
from edgecl.models.backbones.files.graph import LARGEST_FILE_BYTES
from edgecl.models.backbones.files.inputs import LARGEST_SIDE
from edgecl.recipe.fields import Shape

FORMAT = 1
IMAGES, FEATURES = "images", "features"


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """Turns whatever a runtime raises into an InputError of one line. Their errors share no base class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # ONNX Runtime's messages start with the place in its own source.
        detail = " ".join(str(error).split()).rpartition("Status Message: ")[2] or type(error).__name__
        printable = "".join(letter if letter.isprintable() else "?" for letter in detail[-240:])
        raise InputError(f"{problem} ({printable})") from error


def onnx_session(content: bytes, optimised: bool = True) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=0)


def litert(module: str) -> Any:
    try:
        return import_module(f"ai_edge_litert.{module}")
    except ImportError as error:
        raise InputError("a TFLite network needs LiteRT: pip install 'edgecl[tflite]'") from error


def tflite_interpreter(content: bytes, keep_tensors: bool = False) -> Any:
    """LiteRT's own kernels. Its default delegate would print a line to stderr."""
    module = litert("interpreter")
    return module.Interpreter(
        model_content=content,
        num_threads=1,
        experimental_op_resolver_type=module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=keep_tensors,
    )


@dataclass(frozen=True, eq=False)
class OpaqueNetwork(ABC):
    """`content` is the user's network up to its features. Making one checks its description."""

    RUNTIME: ClassVar[str]

    name: str
    input_shape: Shape
    features: int
    macs: int  # for one image
    activation_bytes: int  # an estimate of the peak
    content: bytes = field(repr=False)
    why_not_in_c: str
    notes: tuple[str, ...]  # sentences for the user: what was chosen, and what looks wrong

    def __post_init__(self) -> None:
        texts = (self.name, self.why_not_in_c, *self.notes)
        if not all(isinstance(text, str) for text in texts) or len(self.input_shape) != 3:
            raise InputError("its description is damaged")
        checked_integer("its channels", self.input_shape[0], 1, 3)
        for side in self.input_shape[1:]:
            checked_integer("its images' side", side, 1, LARGEST_SIDE)
        checked_integer("its features", self.features, 1, LARGEST_FEATURES)
        checked_integer("its MACs", self.macs, 0, 10**15)
        checked_integer("its activations' bytes", self.activation_bytes, 1, 10**15)
        checked_integer("its size in bytes", len(self.content), 1, 2 * LARGEST_FILE_BYTES)

    @property
    def feature_groups(self) -> tuple[int, ...]:
        return (self.features,)

    @property
    def weight_bytes(self) -> int:
        """The size of the network's file, less its classifier."""
        return len(self.content)

    def embed(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The features (N, features) of images (N, H, W, C).

        Each image runs alone, since a runtime's rounding can depend on the rest of the batch.
        """
        channels, height, width = self.input_shape
        if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
            raise InputError(
                f"{self.name} takes uint8 images of shape (N, {height}, {width}, {channels}), "
                f"not {images.dtype} of shape {images.shape}"
            )
        features = np.empty((len(images), self.features), np.float32)
        with refusing(f"{self.name} does not run"), np.errstate(all="ignore"):
            for row, image in enumerate(images):
                features[row] = self._embed_one(image).reshape(self.features)
        if not np.isfinite(features).all():
            raise InputError(f"{self.name} gives features that are NaN or infinite")
        return features

    @abstractmethod
    def _embed_one(self, image: NDArray[np.uint8]) -> NDArray[Any]: ...

    def state(self) -> dict[str, Any]:
        """JSON data, and the network's file as an array of bytes."""
        values = self.__getstate__() | {"content": np.frombuffer(self.content, np.uint8)}
        plain = {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}
        return {"format": FORMAT, "runtime": self.RUNTIME} | plain

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`. It starts no runtime, so a file can be inspected without LiteRT."""
        try:
            if (state["format"], state["runtime"]) != (FORMAT, cls.RUNTIME):
                raise InputError(f"this edgecl reads only its format {FORMAT}")
            if state["content"].dtype != np.uint8:
                raise InputError("its content is not bytes")
            values = {each.name: state[each.name] for each in fields(cls)}
            values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
            return cls(**values | {"content": state["content"].tobytes()})
        except InputError as error:
            raise InputError(f"not a valid stored network: {error}") from error
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError("not a valid stored network: its description is damaged") from error

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the running session, which cannot be copied."""
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True, eq=False)
class OnnxNetwork(OpaqueNetwork):
    """`content` takes `images` (N, C, H, W) from 0 to 1, and gives `features`: it holds the scaling too."""

    RUNTIME = "onnx"

    any_batch: bool  # whether N is free, and an image's features ignore the others; else N is 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.any_batch, bool):
            raise InputError("its description is damaged")

    @cached_property
    def _session(self) -> Any:
        return onnx_session(self.content)

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """One call of the runtime, on images (N, H, W, C)."""
        feed = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / np.float32(255)
        return np.asarray(self._session.run([FEATURES], {IMAGES: feed})[0])

    def _embed_one(self, image: NDArray[np.uint8]) -> NDArray[Any]:
        return self.run(image[None])


@dataclass(frozen=True, eq=False)
class TfliteNetwork(OpaqueNetwork):
    """`content` keeps the file's own input, and ends in a vector or in a map that is averaged here."""

    RUNTIME = "tflite"

    gain: tuple[float, ...]  # the network sees `gain * pixel + offset`, for each channel
    offset: tuple[float, ...]
    channels_first: bool  # of the input
    pooled_axes: tuple[int, ...]  # of the output

    def __post_init__(self) -> None:
        super().__post_init__()
        scaling = np.array([self.gain, self.offset], np.float64)
        sound = scaling.shape == (2, self.input_shape[0]) and np.isfinite(scaling).all()
        if not sound or not isinstance(self.channels_first, bool) or not set(self.pooled_axes) <= {1, 2, 3}:
            raise InputError("its description is damaged")

    @cached_property
    def _session(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        interpreter = tflite_interpreter(self.content)
        interpreter.allocate_tensors()
        return interpreter, interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def _embed_one(self, image: NDArray[np.uint8]) -> NDArray[Any]:
        interpreter, entry, result = self._session
        values = image * np.array(self.gain) + np.array(self.offset)
        if np.issubdtype(entry["dtype"], np.integer):
            (scale, zero_point), limits = entry["quantization"], np.iinfo(entry["dtype"])
            values = np.clip(np.rint(values / (scale or 1)) + zero_point, limits.min, limits.max)
        values = values.transpose(2, 0, 1) if self.channels_first else values
        batch = np.broadcast_to(values, entry["shape"])  # a fixed batch is filled with copies
        interpreter.set_tensor(entry["index"], np.ascontiguousarray(batch, entry["dtype"]))
        interpreter.invoke()
        scale, zero_point = result["quantization"]
        output = interpreter.get_tensor(result["index"])
        real = (
            (output.astype(np.float64) - zero_point) * scale if scale and output.dtype.kind != "f" else output
        )
        return np.asarray(real.mean(axis=self.pooled_axes, dtype=np.float64).reshape(len(batch), -1)[0])
