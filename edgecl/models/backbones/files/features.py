"""Finding the tensor of a network file that holds the features."""

from difflib import get_close_matches

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import ACTIVATIONS, WEIGHTED, Graph, Node

LARGEST_FEATURES = 4096


def feature_tensor(graph: Graph, named: str | None) -> str:
    """A vector, or a feature map that is still to be averaged over the image."""
    name = _find(graph) if named is None else named
    tensor = graph.tensors.get(name)
    if tensor is None or name not in graph.producers:
        problem = (
            f"it has no tensor {name!r}" if tensor is None else f"its tensor {name!r} is no layer's output"
        )
        raise InputError(f"{problem}{_suggestions(graph, name)}")
    if not _can_hold_features(graph, name):
        shape = "x".join(map(str, tensor.shape))
        raise InputError(
            f"its tensor {name!r} ({tensor.dtype} {shape}) is neither a vector of features nor a feature map"
            f"{_suggestions(graph, name)}"
        )
    if not 2 <= (features := graph.map_shape(name)[0]) <= LARGEST_FEATURES:
        raise InputError(
            f"its tensor {name!r} gives {features:,} features, and a backbone has from 2 to "
            f"{LARGEST_FEATURES:,}{_suggestions(graph, name)}"
        )
    return name


def _find(graph: Graph) -> str:
    outputs = [name for name in graph.outputs if name in graph.producers]
    if not outputs:
        raise InputError("none of its outputs is computed from the image")
    output = max(outputs, key=lambda name: len(graph.leading_to(name)))
    trunk = _trunk(graph, output)
    # The trunk ends in a run of vectors, which may be empty. The image's last map comes just before it.
    first = len(trunk)
    while first > 1 and graph.is_vector(trunk[first - 1]):
        first -= 1
    last_map = trunk[first - 1]
    if first == len(trunk):
        return _before_scores(graph, trunk, last_map)
    layers = _weighted(graph.leading_to(output)[len(graph.leading_to(trunk[first])) :])
    if graph.producers[trunk[first]].kind != "reshape":  # pooled
        while first + 1 < len(trunk) and graph.producers[trunk[first + 1]].kind in ACTIVATIONS and layers:
            first += 1
        return trunk[first] if layers else _before_scores(graph, trunk, trunk[first])
    # Flattened, and never pooled: a hidden layer has the features, or else the last map does.
    if len(layers) > 1:
        return _input_of(graph, layers[-1])
    while last_map in graph.producers and graph.producers[last_map].kind in ("reshape", "transpose"):
        last_map = graph.sources(graph.producers[last_map])[0]
    return last_map if _weighted(graph.leading_to(last_map)) or not layers else output


def _trunk(graph: Graph, output: str) -> list[str]:
    """The tensors that every path from the image to `output` passes, which leaves out side branches."""
    trunk, pending = [output], {output}
    for node in reversed(graph.leading_to(output)):
        pending = pending.difference(node.outputs).union(graph.sources(node))
        if len(pending) == 1:
            trunk += pending
    return trunk[::-1]


def _before_scores(graph: Graph, trunk: list[str], name: str) -> str:
    """`name`, unless a softmax shows that the last convolution was the classifier, as in SqueezeNet."""
    nodes = graph.leading_to(trunk[-1])
    layers = _weighted(nodes)
    if len(layers) > 1 and any(node.kind == "softmax" for node in nodes[nodes.index(layers[-1]) :]):
        return _input_of(graph, layers[-1])
    return name


def _weighted(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.kind in WEIGHTED or "macs" in node.options]


def _input_of(graph: Graph, layer: Node) -> str:
    name = graph.sources(layer)[0]
    while not _can_hold_features(graph, name) and name in graph.producers:
        name = graph.sources(graph.producers[name])[0]
    return name


def _can_hold_features(graph: Graph, name: str) -> bool:
    tensor = graph.tensors[name]
    real = tensor.dtype.startswith("float") or tensor.quantisation is not None
    is_map = tensor.axes.startswith("n") and tensor.shape[0] == graph.batch
    return real and (graph.is_vector(name) or is_map)


def _suggestions(graph: Graph, name: str) -> str:
    usable = [
        each
        for each in graph.producers
        if each != name
        and _can_hold_features(graph, each)
        and 2 <= graph.map_shape(each)[0] <= LARGEST_FEATURES
    ]
    close = [each for each in usable if name.lower() in each.lower()][-2:] or get_close_matches(
        name, usable, 2
    )
    try:
        found = [each for each in [_find(graph)] if each in usable]
    except InputError:
        found = []
    names = list(dict.fromkeys([*close, *found, *usable[::-1]]))[:4]
    shown = (f"{each!r} ({graph.map_shape(each)[0]} features)" for each in names)
    return f"; these could be named: {', '.join(shown)}" if names else ""
