"""The int8 network's kernels: beside CMSIS-NN's under QEMU, and beside LiteRT on the host."""

import ctypes
import re
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bench.network_in_c import DRIVERS, Kernels, run_program
from bench.table import Case, Figures, Measured, Table
from edgecl.budget.cores import CORTEX_M
from edgecl.budget.int8_placement import scratch_bytes
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.firmware_sim.build import arm_toolchain
from edgecl.models.backbones.files.opaque import TfliteNetwork, litert
from edgecl.models.backbones.files.reading import Request, read_apart
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_layers import WEIGHTED
from edgecl.models.backbones.shipped import Choice

KINDS = ("first, 3x3", "1x1", "depthwise")  # in beside_cmsis_nn.c's order
RESOLVERS = {"LiteRT with XNNPACK": "BUILTIN", "LiteRT without": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
FASTEST = ["-DCMSIS_NN_USE_SINGLE_ROUNDING", "-DOPTIONAL_RESTRICT_KEYWORD=__restrict"]
ROUNDS, CALLS_A_ROUND = 101, 10


def beside_cmsis_nn(checkout: Path, settings: dict[str, Any], seed: int) -> Figures:
    library = checkout / "build" / settings["core"] / "libcmsis-nn.a"
    if not library.is_file():
        raise SystemExit(f"{library} is missing: build CMSIS-NN for that core, as its own manual says")
    network = Choice(settings["cut"], settings["side"]).network()
    with Kernels(arm_toolchain(CORTEX_M[settings["core"]])) as kernels:
        toolchain = kernels.toolchain.with_flags(f"-I{checkout / 'Include'}", *settings["options"])
        parts: list[str | Path] = [
            *(DRIVERS / "beside_cmsis_nn.c", kernels.model_object(network), *kernels.objects),
            library,
            "-Wl,--wrap=ecl_int8_conv,--wrap=ecl_int8_depthwise",
        ]
        counts = np.frombuffer(run_program(toolchain, kernels.folder, parts, b""), np.uint32).tolist()
    if counts[-1]:
        raise RuntimeError(f"CMSIS-NN refused {counts[-1]} layers")
    macs = [0] * len(KINDS)
    for layer in network.layers:
        if layer.kind in WEIGHTED:
            kind = 2 if layer.kind == "depthwise" else int(layer.sources != (0,))
            macs[kind] += layer.macs(network.shapes[layer.sources[0]])
    revision = re.search(r"\$Revision: +(\S+)", (checkout / "Include/arm_nnfunctions.h").read_text())
    return {
        "macs": macs,
        "edgecl": counts[:3],
        "cmsis-nn": counts[3:6],
        "whole_network": round(counts[6] / network.macs, 3),
        "revision": revision and revision[1],
    }


def lay_out_instructions(measured: Measured) -> list[list[str]]:
    rows = [["core", *KINDS, "all convolutions", "whole network"]]
    for case, runs in measured:
        cells = ["not run", *[""] * (len(KINDS) + 1)]
        for run in runs[-1:]:
            totals = ([*run[name], sum(run[name])] for name in ("edgecl", "cmsis-nn", "macs"))
            pairs = zip(*totals, strict=True)
            cells = [f"{ours / macs:.2f} ({theirs / macs:.2f})" for ours, theirs, macs in pairs]
            cells.append(f"{run['whole_network']:.2f}")
        rows.append([case.row, *cells])
    return rows


CMSIS_NN = Table(
    "instructions a MAC of the int8 network under QEMU, beside CMSIS-NN; cmsis-nn=PATH is a built checkout",
    [
        Case(core.title, {"core": name, "cut": "4.0+", "side": 128, "options": FASTEST})
        for name, core in CORTEX_M.items()
    ],
    beside_cmsis_nn,
    lay_out_instructions,
    data="cmsis-nn",
)


def in_c(network: Int8Network, folder: Path, seed: int) -> Callable[[], None]:
    """A call that embeds one random image."""
    with Kernels(host_toolchain().with_flags("-fPIC")) as kernels:
        objects = (kernels.model_object(network), *kernels.objects)
        kernels.toolchain.run("-shared", *objects, "-o", folder / "network.so")
    library = ctypes.CDLL(str(folder / "network.so"))
    arrays = (
        np.random.default_rng(seed).integers(0, 256, network.input_shape, dtype=np.uint8),
        np.zeros(scratch_bytes(network), np.uint8),
        np.zeros(network.features, np.float32),
    )
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]  # each keeps its array alive
    return lambda: library.ecl_network_embed(library.ecl_backbone, *pointers)


def in_litert(network: TfliteNetwork, resolver: str, seed: int) -> Callable[[], None]:
    """The same for the file, cut at the same features."""
    module = litert("interpreter")
    kind = module.OpResolverType[resolver]
    interpreter = module.Interpreter(
        model_content=network.content, num_threads=1, experimental_op_resolver_type=kind
    )
    interpreter.allocate_tensors()
    entry = interpreter.get_input_details()[0]
    image = np.random.default_rng(seed).integers(0, 256, entry["shape"]).astype(entry["dtype"])
    interpreter.set_tensor(entry["index"], image)
    return lambda: interpreter.invoke()


def _seconds(call: Callable[[], None]) -> float:
    call()  # fills the caches
    start = time.process_time()
    for _ in range(CALLS_A_ROUND):
        call()
    return (time.process_time() - start) / CALLS_A_ROUND


def beside_litert(models: Path, settings: dict[str, Any], seed: int) -> Figures:
    reading = read_apart(Request(models / settings["file"], None, None, None))
    assert isinstance(reading.converted, Int8Network)
    assert isinstance(reading.opaque, TfliteNetwork)
    with tempfile.TemporaryDirectory() as folder:
        calls = [in_c(reading.converted, Path(folder), seed)]
        calls += [in_litert(reading.opaque, resolver, seed) for resolver in RESOLVERS.values()]
        rounds = np.array([[_seconds(call) for call in calls] for _ in range(ROUNDS)])
    return {
        "macs": reading.converted.macs,
        "milliseconds": np.median(1000 * rounds, axis=0).round(3).tolist(),
        "ratios": np.median(rounds[:, :1] / rounds[:, 1:], axis=0).round(2).tolist(),
        "litert": version("ai-edge-litert"),
    }


def lay_out_times(measured: Measured) -> list[list[str]]:
    rows = [["file", "MACs", "edgecl", *RESOLVERS]]
    for case, runs in measured:
        cells = ["not run", *[""] * (1 + len(RESOLVERS))]
        for run in runs[-1:]:
            ours, *others = run["milliseconds"]
            cells = [f"{run['macs'] / 1e6:.1f}M", f"{ours:.2f} ms"]
            cells += [f"{ms:.2f} ms ({ratio:.2f})" for ms, ratio in zip(others, run["ratios"], strict=True)]
        rows.append([f"`{case.row}`", *cells])
    return rows


LITERT = Table(
    "the int8 network on the host, beside LiteRT; models=PATH is a folder with the .tflite files",
    [Case(file, {"file": file}) for file in ("vww_96_int8.tflite", "mobilenet_v1_0.25_128_quant.tflite")],
    beside_litert,
    lay_out_times,
    data="models",
)
