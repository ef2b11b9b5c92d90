"""Reading a network file from end to end, in a process of its own.

The runtimes are native code that trusts its input: a damaged file can crash or hang them, or make them ask
for all of the machine's memory. A file runs in the user's process only after it has run in that one.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.files.convert import convert
from edgecl.models.backbones.files.features import feature_tensor
from edgecl.models.backbones.files.graph import Graph
from edgecl.models.backbones.files.inputs import Scaling, choose_scaling, probe_images, scaling_that_spans
from edgecl.models.backbones.files.opaque import OpaqueNetwork, refusing
from edgecl.models.backbones.files.steps import NotConvertible
from edgecl.models.backbones.float_network import FloatNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.recipe.fields import Shape

if TYPE_CHECKING:
    from edgecl.models.backbones.files.onnx_file import OnnxFile
    from edgecl.models.backbones.files.tflite_file import TfliteFile

LONGEST_SECONDS = 120
MOST_MEMORY_BYTES = 6 * 2**30
# How far features are from those they stand for, as a share of their length.
FLOAT_TOLERANCE, NOTABLE_ERROR = 0.02, 0.35
LARGEST_ERROR = 0.75  # beyond it they are noise
CHILD = (
    f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as it; it.serve()"
)


@dataclass(frozen=True)
class Request:
    path: Path
    input_shape: Shape | None = None
    scaling: str | None = None
    tensor: str | None = None


@dataclass(frozen=True)
class Reading:
    opaque: OpaqueNetwork
    converted: Int8Network | FloatNetwork | None  # if None, `opaque.why_not_in_c` has the reason


def read_apart(request: Request) -> Reading:
    """`read`, in another process. The pickles pass between edgecl's own code, and are never a user's file."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", CHILD],
            input=pickle.dumps(sys.path) + pickle.dumps(request),
            capture_output=True,
            timeout=LONGEST_SECONDS,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(f"it is damaged or too large: reading it took over {LONGEST_SECONDS} s") from error
    if done.returncode:
        last_words = "".join(
            f": {line[-200:]!r}" for line in done.stderr.decode(errors="replace").splitlines()[-1:]
        )
        raise InputError(
            f"it is damaged or too large: its runtime stopped (status {done.returncode}{last_words})"
        )
    answer: Reading | str = pickle.loads(done.stdout)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def serve() -> None:
    """The other process: takes a Request from stdin, and writes a Reading or an error's text to stdout."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a runtime prints stays out of the answer
        try:
            pickle.dump(read(pickle.load(sys.stdin.buffer)), answers)
        except InputError as error:
            pickle.dump(str(error), answers)


def read(request: Request) -> Reading:
    with refusing("it is damaged, or of a form that edgecl cannot read"), np.errstate(all="ignore"):
        file = _open(request.path, request.input_shape)
        graph = file.graph
        tensor = feature_tensor(graph, request.tensor)
        scaling = choose_scaling(request.scaling, file.image, graph.tensors[graph.input].quantisation)
        opaque = file.opaque(
            tensor,
            scaling,
            name=request.path.name,
            input_shape=file.image.shape,
            features=graph.map_shape(tensor)[0],
            macs=graph.macs(tensor),
            activation_bytes=graph.activation_bytes(tensor),
            why_not_in_c="",
            notes=_notes(graph, tensor, scaling),
        )
        images = probe_images(opaque.input_shape, 4)
        expected = opaque.embed(images)
        if not np.array_equal(opaque.embed(images[:1]), expected[:1]):
            raise InputError("it gives other features each time that it sees the same image")
        if not np.ptp(expected, axis=0).any():
            warning = "It gave the same features for every test image: check the scaling and the tensor."
            opaque = replace(opaque, notes=(*opaque.notes, warning))
        try:
            converted = convert(opaque.name, graph, tensor, scaling)
        except NotConvertible as reason:
            return Reading(replace(opaque, why_not_in_c=str(reason)), None)
        return _compared(opaque, converted, relative_error(converted.embed(images), expected), graph)


def _compared(
    opaque: OpaqueNetwork, converted: Int8Network | FloatNetwork, error: float, graph: Graph
) -> Reading:
    """A float file's conversion must match its runtime.

    A quantised one need only be near it: where 8 bits are too few for a network, a single integer that is
    rounded the other way spreads.
    """
    quantised = any(each.quantisation or each.steps is not None for each in graph.tensors.values())
    if not error <= (LARGEST_ERROR if quantised else FLOAT_TOLERANCE):
        reason = f"converted for the C library, its features would be {error:.0%} off"
        reason += " (a float file may do better)" if quantised else ""
        return Reading(replace(opaque, why_not_in_c=reason), None)
    if error > NOTABLE_ERROR:
        warning = (
            f"Converted for the C, its features are {error:.0%} away from its own runtime's. "
            "If the scaling is right, it suffers from its quantisation, and a float file may do better."
        )
        opaque = replace(opaque, notes=(*opaque.notes, warning))
    return Reading(opaque, converted)


def relative_error(features: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    exact = expected.astype(np.float64)
    return float(np.linalg.norm(features - exact) / max(float(np.linalg.norm(exact)), 1e-30))


def _open(path: Path, input_shape: Shape | None) -> "OnnxFile | TfliteFile":
    content = path.read_bytes()
    if path.suffix.lower() == ".tflite":
        from edgecl.models.backbones.files.tflite_file import TfliteFile

        return TfliteFile(content, input_shape)
    from edgecl.models.backbones.files.onnx_file import OnnxFile

    return OnnxFile(content, path.parent, input_shape)


def _notes(graph: Graph, tensor: str, scaling: Scaling) -> tuple[str, ...]:
    pooled = "" if graph.is_vector(tensor) else ", averaged over the image"
    pixels = "as its input's integers" if scaling.name == "bytes" else f"scaled as {scaling.name}"
    notes = [f"The features are the tensor {tensor!r}{pooled}. Pixels go in {pixels}."]
    for node in graph.nodes:
        quantisation = graph.tensors[node.outputs[0]].quantisation
        if node.kind == "same" and graph.sources(node) == [graph.input] and quantisation:
            suggested = scaling_that_spans(quantisation)
            if suggested and scaling.name not in (suggested, "bytes"):
                low, high = quantisation.span
                notes.append(
                    f"It was quantised for inputs from {low:.3g} to {high:.3g}: try the scaling {suggested}."
                )
    return tuple(notes)
