"""The networks as anyone would write them in PyTorch: the speed to beat, and the tests' oracle."""

from math import prod

from torch import Tensor, nn

from edgecl.recipe import Shape


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.skip = conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.body = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs, 3, 1)
        )

    def forward(self, values: Tensor) -> Tensor:
        summed: Tensor = self.body(values) + self.skip(values)
        return summed.relu()


def plain_network(model: str, width: int, shape: Shape, classes: int) -> nn.Sequential:
    body: list[nn.Module] = []
    channels = shape[0]
    if model == "mlp":
        body += [nn.Flatten(), nn.Linear(prod(shape), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        return nn.Sequential(*body, nn.Linear(width, classes))
    if model == "compact":
        for factor, pooled in ((1, True), (2, True), (4, True), (4, False)):
            conv, norm = conv_norm(channels, factor * width, 3, 1)
            body += [conv, nn.MaxPool2d(2) if pooled else nn.Identity(), norm, nn.ReLU()]
            channels = factor * width
    else:
        body, channels = [conv_norm(channels, width, 3, 1), nn.ReLU()], width
        for factor, stride in ((1, 1), (2, 2), (4, 2), (8, 2)):
            body += [Block(channels, factor * width, stride), Block(factor * width, factor * width, 1)]
            channels = factor * width
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
