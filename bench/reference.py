"""The networks as anyone would write them in PyTorch: the speed to beat, and the tests' oracle."""

from math import prod

from torch import Tensor, nn
from torch.nn.functional import pad

from edgecl.recipe.fields import Shape


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Widen(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return pad(values[:, :, ::2, ::2], (0, 0, 0, 0, 0, values.shape[1]))


class GlobalMaximum(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return 0.4 * values.amax(dim=(2, 3))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, learned_skip: bool) -> None:
        super().__init__()
        self.skip: nn.Module = nn.Identity()
        if stride > 1:
            self.skip = conv_norm(inputs, outputs, 1, stride) if learned_skip else Widen()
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
    if model == "convnet":
        for inputs in (channels, width, width):
            body += [
                nn.Conv2d(inputs, width, 3, padding=1, bias=False),
                nn.InstanceNorm2d(width, affine=True),
            ]
            body += [nn.ReLU(), nn.AvgPool2d(2)]
        return nn.Sequential(
            *body, nn.Flatten(), nn.Linear(width * (shape[1] // 8) * (shape[2] // 8), classes)
        )
    if model in ("compact", "compact-max"):
        for factor, pooled in ((1, True), (2, True), (4, True), (4, False)):
            conv, norm = conv_norm(channels, factor * width, 3, 1)
            body += [conv, nn.MaxPool2d(2) if pooled else nn.Identity(), norm, nn.ReLU()]
            channels = factor * width
    else:
        if model == "resnet18":
            body = [conv_norm(channels, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        else:
            body = [conv_norm(channels, width, 3, 1), nn.ReLU()]
        channels = width
        for factor in [1] * 5 + [2] * 5 + [4] * 5 if model == "resnet32" else [1, 1, 2, 2, 4, 4, 8, 8]:
            body.append(Block(channels, factor * width, factor * width // channels, model != "resnet32"))
            channels = factor * width
    summary = GlobalMaximum() if model == "compact-max" else nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*body, summary, nn.Flatten(), nn.Linear(channels, classes))
