"""Small networks with every kind of convolution."""

import torch
from torch import nn
from torch.nn import functional


def varied():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, 2, 2, bias=False),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.Conv2d(16, 16, 3, padding=1, groups=16, padding_mode="reflect"),
        nn.Conv2d(16, 32, 3, padding="same", dilation=2),
        nn.SiLU(),
        nn.ConvTranspose2d(32, 16, 3, 2, 1, 1),
        nn.SiLU(),
        nn.Conv2d(16, 4, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    """With the names of timm's, whose package needs a torchvision to match PyTorch's build."""
    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "pool": nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    }
    for number, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{number}"] = nn.Sequential(
            Block(max(width // 2, 64), width), Block(width, width)
        )
    layers |= {
        "mean": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "fc": nn.Linear(512, 1000),
    }
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


class WhisperLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.self_attn = nn.ModuleDict(
            {f"{n}_proj": nn.Linear(width, width, n != "k") for n in ("q", "k", "v", "out")}
        )
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        *projections, join = self.self_attn.values()
        normed = self.self_attn_layer_norm(x)
        heads = (each(normed).unflatten(2, (-1, 64)).transpose(1, 2) for each in projections)
        x = x + join(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(x))))


class WhisperEncoder(nn.Module):
    """That of the tiny model, with the names of `transformers`. It takes up to 3,000 frames."""

    def __init__(self, width=384):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv1d(80, width, 3, 1, 1), nn.Conv1d(width, width, 3, 2, 1)
        self.embed_positions = nn.Embedding(1500, width)
        self.layers = nn.Sequential(*(WhisperLayer(width) for _ in range(4)))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, spectrogram):
        x = functional.gelu(self.conv2(functional.gelu(self.conv1(spectrogram)))).mT
        return self.layer_norm(self.layers(x + self.embed_positions.weight[: x.shape[1]]))


def gradients(model, x):
    """The result, and its gradient for each parameter."""
    y = model(x)
    return y.detach(), *torch.autograd.grad(y.square().sum(), [*model.parameters()])
