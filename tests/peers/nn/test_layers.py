"""Each layer, with the state of PyTorch's, prints the same and gives the same outputs, gradients and new state."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch

import lamina

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same':UserWarning")

normal = np.random.default_rng(0).standard_normal
ROWS, SIGNALS, IMAGES = normal((5, 4)), normal((3, 4, 9)), normal((2, 4, 7, 8))
OTHER_ROWS, CHANCES, CLASSES = normal((5, 4)), 1 / (1 + np.exp(normal((2, 5, 4)))), np.array([3, 0, 1, 3, 2])
VOLUMES = normal((2, 4, 3, 4, 5))
WEIGHTS = np.array([0.5, 1.0, 2.0, 3.0])


def case(name, inputs, *args, **options):
    return pytest.param(name, inputs if isinstance(inputs, list) else [inputs], args, options, id=name)


PLAIN = "Identity ReLU ReLU6 SELU SiLU Mish Softsign Hardsigmoid Hardswish LogSigmoid Sigmoid Tanh Flatten GELU ELU"
CASES = [
    *[case(name, 4 * SIGNALS) for name in PLAIN.split()],
    case("LeakyReLU", ROWS, 0.2, True),
    case("ELU", ROWS, 0.5),
    case("CELU", ROWS, 0.5),
    case("GELU", ROWS, "tanh"),
    case("Softplus", ROWS, 2, 1),
    case("Hardtanh", ROWS, -0.5, 0.3),
    case("PReLU", SIGNALS, 4, 0.1),
    case("GLU", SIGNALS, 1),
    case("Softmax", SIGNALS, 1),
    case("LogSoftmax", SIGNALS, -1),
    case("Unflatten", SIGNALS, 1, (2, 2)),
    case("Linear", SIGNALS, 9, 3),
    case("Linear", ROWS, 4, 3, False),
    case("Embedding", CLASSES, 4, 3, -1),
    case("Embedding", CLASSES, 4, 3, max_norm=1.0, norm_type=1.0),
    case("Conv1d", SIGNALS, 4, 6, 3, 2, 1, 2, 2),
    case("Conv1d", SIGNALS[0], 4, 2, 4, padding="same", bias=False),
    case("Conv2d", IMAGES, 4, 3, (2, 3), padding="valid"),
    case("Conv2d", IMAGES, 4, 3, (2, 3), padding="same", dilation=(1, 2), padding_mode="reflect"),
    case("Conv2d", IMAGES, 4, 3, 3, 2, (1, 2), padding_mode="circular"),
    case("Conv2d", IMAGES, 4, 4, 3, padding=1, groups=4, padding_mode="replicate"),
    case("ConvTranspose1d", SIGNALS, 4, 2, 3, 2),
    case("ConvTranspose2d", IMAGES, 4, 6, 3, (2, 3), 1, (1, 2), 2, False, 2),
    case("MaxPool1d", SIGNALS, 2, ceil_mode=True),
    case("MaxPool2d", IMAGES, 3, 2, 1, (1, 2), True),
    case("AvgPool1d", SIGNALS, 3, 2, 1, True, False),
    case("AvgPool2d", IMAGES, (2, 3), divisor_override=2),
    case("AdaptiveAvgPool1d", SIGNALS, 4),
    case("AdaptiveAvgPool2d", IMAGES, (3, None)),
    case("AdaptiveMaxPool1d", SIGNALS, 4, True),
    case("AdaptiveMaxPool2d", IMAGES, 3),
    case("BatchNorm1d", ROWS, 4, 0.1, None),
    case("BatchNorm1d", SIGNALS, 4, affine=False, track_running_stats=False),
    case("BatchNorm2d", IMAGES, 4, momentum=0.3),
    case("BatchNorm3d", IMAGES[..., None], 4, bias=False),
    case("LayerNorm", SIGNALS, [4, 9], bias=False),
    case("LayerNorm", ROWS, 4, 0.1),
    case("RMSNorm", SIGNALS, 9),
    case("GroupNorm", IMAGES, 2, 4),
    case("Dropout", ROWS, 1.0),
    case("Dropout1d", SIGNALS, 0.0),
    case("Dropout2d", IMAGES, 1.0),
    case("Upsample", IMAGES, scale_factor=2),
    case("Upsample", IMAGES, (5, 11), mode="bilinear", align_corners=True),
    case("LSTM", SIGNALS, 9, 5),
    case("LSTM", [SIGNALS, (normal((4, 3, 5)), normal((4, 3, 5)))], 9, 5, 2, batch_first=True, bidirectional=True),
    case("LSTM", [ROWS, (normal((2, 3)), normal((2, 3)))], 4, 3, 2, False, dropout=1.0),
    *[case(name, 4 * IMAGES) for name in ("Hardshrink", "Softshrink", "Tanhshrink", "Softmax2d")],
    *[case(f"{kind}Pad2d", IMAGES, (1, 2, 0, 3)) for kind in ("Zero", "Reflection", "Replication", "Circular")],
    *[case(name, VOLUMES, 2) for name in ("MaxPool3d", "AvgPool3d", "AdaptiveAvgPool3d", "AdaptiveMaxPool3d")],
    *[case(name, IMAGES[:, :, 1:], 2) for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle", "Unfold")],
    *[case(name, VOLUMES, 1.0) for name in ("Dropout3d", "AlphaDropout", "FeatureAlphaDropout")],
    case("ConstantPad3d", VOLUMES, 1, 0.5),
    case("Threshold", ROWS, 0.1, 2.0),
    case("RReLU", ROWS, 0.25, 0.25),
    case("Softmin", ROWS, 0),
    case("Conv3d", VOLUMES, 4, 2, (1, 2, 3), padding=1, padding_mode="circular"),
    case("ConvTranspose3d", VOLUMES, 4, 2, 2, 2, output_padding=1),
    case("LPPool2d", IMAGES, 2, 3, 2),
    case("MaxUnpool1d", [ROWS, np.tile([0, 3, 4, 7], (5, 1))], 2),
    case("FractionalMaxPool2d", IMAGES, 2, output_ratio=0.5, _random_samples=np.full((2, 4, 2), 0.4)),
    case("InstanceNorm1d", SIGNALS[0], 4),
    case("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    case("SyncBatchNorm", SIGNALS, 4),
    case("LocalResponseNorm", SIGNALS, 3, 0.5),
    case("Fold", SIGNALS, 4, 2),
    case("UpsamplingBilinear2d", IMAGES, scale_factor=2),
    case("Bilinear", [ROWS, OTHER_ROWS], 4, 4, 3),
    case("PairwiseDistance", [ROWS, OTHER_ROWS], 1.0),
    case("CosineSimilarity", [ROWS, OTHER_ROWS], 0),
    case("EmbeddingBag", [CLASSES, np.array([0, 2])], 4, 3, mode="max", padding_idx=1),
    case("AdaptiveLogSoftmaxWithLoss", [ROWS, CLASSES], 4, 6, [1, 3], 2.0, True),
    case("LinearCrossEntropyLoss", [ROWS, CLASSES], 4, 4, bias=True, weight=WEIGHTS),
    case("MultiMarginLoss", [ROWS, CLASSES], 2, 0.5, WEIGHTS),
    case("TripletMarginWithDistanceLoss", [ROWS, OTHER_ROWS, CHANCES[0]], swap=True),
    case("GaussianNLLLoss", [ROWS, OTHER_ROWS, CHANCES[0]], full=True),
    case("PoissonNLLLoss", [ROWS, CHANCES[0]]),
    case("CTCLoss", [ROWS, CLASSES[2:4], np.array(5), np.array(2)]),
    case("L1Loss", [ROWS, OTHER_ROWS]),
    case("MSELoss", [ROWS, OTHER_ROWS], reduction="sum"),
    case("SmoothL1Loss", [ROWS, OTHER_ROWS], beta=0.5),
    case("HuberLoss", [ROWS, OTHER_ROWS], "none", 0.5),
    case("KLDivLoss", [ROWS, OTHER_ROWS], reduction="batchmean", log_target=True),
    case("BCELoss", list(CHANCES), WEIGHTS),
    case("BCEWithLogitsLoss", [ROWS, CHANCES[0]], WEIGHTS, pos_weight=2 * WEIGHTS),
    case("NLLLoss", [ROWS, CLASSES], WEIGHTS, ignore_index=1),
    case("CrossEntropyLoss", [ROWS, CLASSES], WEIGHTS, ignore_index=0, label_smoothing=0.2),
]


def mapped(function, value):
    return tuple(mapped(function, x) for x in value) if isinstance(value, tuple) else function(value)


def flat(value):
    return [leaf for x in value for leaf in flat(x)] if isinstance(value, tuple) else [value]


def build(library, name, args, options, device):
    def convert(x):
        return library.tensor(x) if isinstance(x, np.ndarray) else x

    layer = getattr(library.nn, name)(*map(convert, args), **{key: convert(x) for key, x in options.items()})
    return layer.to(device, library.float64)


def observe(library, layer, inputs, device):
    """Outputs, gradients and state after two training steps and one of evaluation."""
    seen, tensor = [], partial(library.tensor, device=device)
    for mode in (True, True, False):
        leaves = mapped(lambda x: tensor(x, requires_grad=x.dtype.kind == "f"), tuple(inputs))
        outputs = flat(layer.train(mode)(*mapped(library.clone, leaves)))
        probes = [tensor(np.cos(np.arange(y.numel())).reshape(y.shape)) for y in outputs]
        sum((y * probe).sum() for y, probe in zip(outputs, probes)).backward()
        seen += [*outputs, *[x.grad for x in (*flat(leaves), *layer.parameters()) if x.requires_grad]]
        seen += layer.state_dict().values()
        seen = [x.detach().clone() for x in seen]
    return [x.numpy(force=True) for x in seen]


def compare(name, inputs, args, options, device):
    torch.manual_seed(0)
    theirs, ours = build(torch, name, args, options, "cpu"), build(lamina, name, args, options, device)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [key for key, _ in ours.named_parameters()] == [key for key, _ in theirs.named_parameters()]
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict({key: lamina.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    for got, want in zip(observe(lamina, ours, inputs, device), observe(torch, theirs, inputs, "cpu"), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8, strict=True)


@pytest.mark.parametrize(("name", "inputs", "args", "options"), CASES)
def test_layer(name, inputs, args, options):
    compare(name, inputs, args, options, "reference")


@pytest.mark.parametrize("name", ["Linear", "Conv2d", "BatchNorm2d", "LSTM"])
def test_layer_on_cpu(name):
    compare(*next(x.values for x in CASES if x.id == name), "cpu")


@pytest.mark.parametrize("name", sorted({x.id for x in CASES} - {"LSTM"}))
def test_constructors_take_the_same_arguments(name):
    def arguments(library):
        found = inspect.signature(getattr(library.nn, name)).parameters.values()
        named = [x for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        return [(x.name, x.default) for x in named if x.name not in ("min_value", "max_value")]  # Hardtanh's old names

    assert arguments(lamina) == arguments(torch)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (300, 1000)),
        ("Embedding", (100, 50)),
        ("Conv2d", (8, 1000, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (8, 1000, 2)),
        ("BatchNorm1d", (3,)),
        ("LayerNorm", (3,)),
        ("PReLU", ()),
        ("LSTM", (4, 250)),
    ],
)
def test_initial_values_are_distributed_alike(name, args):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*args).state_dict()
    for key, ours in getattr(lamina.nn, name)(*args, device="reference").state_dict().items():
        got, want = (np.quantile(x.numpy(), [0.05, 0.5, 0.95]) for x in (ours, theirs[key]))
        np.testing.assert_allclose(got, want, atol=0.15 * abs(want).max())
        assert ours.numpy().dtype == theirs[key].numpy().dtype


def test_containers_print_and_name_alike():
    def model(nn):
        blocks = nn.ModuleList([nn.Sequential(nn.Linear(2, 2), nn.ReLU(True)) for _ in range(3)] + [nn.Sequential()])
        return nn.ModuleDict({"z": blocks, "a": nn.LayerNorm(2), "again": blocks[0], "none": None})

    ours, theirs = model(lamina.nn), model(torch.nn)
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_modules())) == list(dict(theirs.named_modules()))
