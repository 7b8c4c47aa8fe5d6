"""Programs on published PyTorch packages: `python package_programs.py OUT.pickle [NAME ...]`, with either `torch`.

Weights and inputs come from NumPy, since the random streams differ. Each program yields outputs and gradients.
"""

import pickle
import sys
import tempfile
import traceback
import types
import warnings

import numpy as np
import torch

# Beside PyTorch's CPU build, torchvision's extension does not load, and registering its operators then fails.
if not torch.Tensor.__module__.startswith("lamina"):
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("unused")

PROGRAMS = {}
rng = np.random.default_rng(0)


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def draw(*shape):
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def image(*shape):
    return torch.from_numpy(rng.random(shape, np.float32))


def labels(count, *shape):
    return torch.from_numpy(rng.integers(count, size=shape))


def seeded(model):
    """Matrices of unit gain, and vectors near what they began as, unless that was random."""
    with torch.no_grad():
        for parameter in model.parameters():
            noise = draw(*parameter.shape)
            if parameter.ndim > 1:
                parameter.copy_(noise / parameter[0].numel() ** 0.5)
            else:
                parameter.copy_(0.1 * noise + float((parameter == 1).all()))
    return model


def with_gradients(result, leaves):
    leaves = [x for x in leaves if x.requires_grad]
    yield result
    gradients = torch.autograd.grad((result * draw(*result.shape)).sum(), leaves, allow_unused=True)
    yield torch.cat([x.flatten() for x in gradients if x is not None])


def run(model, *inputs, training=False, **keywords):
    result = seeded(model).train(training)(*inputs, **keywords)
    yield from with_gradients(result[0] if isinstance(result, tuple) else result, model.parameters())


@program
def torchvision_models():
    from torchvision import models

    yield from run(models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 10), draw(2, 3, 32, 32))
    yield from run(models.shufflenet_v2_x0_5(num_classes=10), draw(1, 3, 32, 32))
    yield from run(models.VisionTransformer(16, 4, 2, 2, 16, 32, num_classes=10), draw(2, 3, 16, 16))
    yield from run(models.SwinTransformer([2, 2], 16, [2, 2], [2, 2], [4, 4], num_classes=10), draw(1, 3, 20, 20))


@program
def torchvision_transforms():
    from torchvision import transforms, tv_tensors, utils
    from torchvision.transforms import functional, v2

    x = image(3, 20, 24)
    for kit in (transforms, v2):
        yield kit.Compose([kit.Resize(14), kit.CenterCrop(10), kit.Normalize([0.5] * 3, [0.2] * 3)])(x)
    yield transforms.ToTensor()(transforms.ToPILImage()(x))
    yield functional.rotate(x, 30, transforms.InterpolationMode.BILINEAR)
    yield functional.gaussian_blur(functional.adjust_hue(x, 0.2), [3, 3])
    yield functional.equalize((255 * x).byte())
    yield utils.make_grid(image(5, 3, 4, 4), nrow=2, normalize=True)
    boxes = tv_tensors.BoundingBoxes([[1, 2, 9, 12]], format="XYXY", canvas_size=(20, 24))
    yield from v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((10, 12))])(tv_tensors.Image(x), boxes)


@program
def timm():
    import timm

    yield from run(timm.create_model("test_convnext", num_classes=10), draw(1, 3, 32, 32))
    yield from run(timm.create_model("test_efficientnet", num_classes=10), draw(4, 3, 64, 64), training=True)
    yield from run(timm.create_model("test_vit", num_classes=10, img_size=32), draw(2, 3, 32, 32))


@program
def x_transformers():
    from x_transformers import Decoder, TransformerWrapper

    layers = Decoder(dim=32, depth=2, heads=2, rotary_pos_emb=True, use_rmsnorm=True, ff_glu=True, rel_pos_bias=True)
    yield from run(TransformerWrapper(num_tokens=20, max_seq_len=16, attn_layers=layers), labels(20, 2, 9))


@program
def pytorch_crf():
    from torchcrf import CRF

    crf, emissions, mask = CRF(4), draw(5, 3, 4), torch.arange(5)[:, None] < torch.tensor([5, 3, 1])
    yield from run(crf, emissions, labels(4, 5, 3), mask)
    yield from map(torch.tensor, crf.decode(emissions, mask))


@program
def pytorch_tcn():
    from pytorch_tcn import TCN

    yield from run(TCN(3, [4, 6], kernel_size=3, use_skip_connections=True), draw(2, 3, 17))


@program
def pytorch_msssim():
    from pytorch_msssim import ms_ssim, ssim

    x, y = image(1, 3, 40, 40).requires_grad_(), image(1, 3, 40, 40)
    yield from with_gradients(ssim(x, y, data_range=1) + ms_ssim(x, (x + y) / 2, data_range=1, win_size=3), [x])


@program
def pytorch_metric_learning():
    from pytorch_metric_learning import losses, miners

    x, y = draw(12, 6).requires_grad_(), labels(3, 12)
    for loss in (
        losses.TripletMarginLoss(),
        losses.NTXentLoss(),
        losses.SupConLoss(),
        seeded(losses.ArcFaceLoss(3, 6)),
    ):
        yield from with_gradients(loss(x, y, miners.MultiSimilarityMiner()(x, y)), [x])


@program
def optimizers():
    import lion_pytorch
    import pytorch_optimizer
    import torch_optimizer

    older = (torch_optimizer.Lamb, torch_optimizer.Yogi, torch_optimizer.Shampoo, torch_optimizer.Adafactor)
    newer = (pytorch_optimizer.Prodigy, pytorch_optimizer.Adan, pytorch_optimizer.Ranger, pytorch_optimizer.AdamP)
    for kind in (lion_pytorch.Lion, *older, *newer):
        model, x = seeded(torch.nn.Linear(4, 3)), draw(8, 4)
        optimizer = kind(model.parameters(), lr=0.05)
        for _ in range(7):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        yield model.weight


@program
def torchdiffeq():
    from torchdiffeq import odeint, odeint_adjoint

    class Field(torch.nn.Linear):
        def forward(self, t, y):
            return super().forward(y).tanh() * t.cos()

    field, start = seeded(Field(3, 3)).double(), draw(2, 3).double().requires_grad_()
    for solve, method in ((odeint, "dopri5"), (odeint, "rk4"), (odeint_adjoint, "dopri5")):
        path = solve(field, start, torch.linspace(0, 1, 4).double(), method=method)
        yield from with_gradients(path, [start, *field.parameters()])


@program
def einops():
    import einops
    from einops.layers.torch import EinMix, Rearrange, Reduce

    mix = EinMix("b n c -> b m c", weight_shape="n m", bias_shape="m", n=4, m=3)
    model = torch.nn.Sequential(Rearrange("b c (h p) w -> b (h w) (p c)", p=2), mix, Reduce("b m c -> b c", "max"))
    yield from run(model, draw(2, 3, 4, 2))
    yield einops.pack([einops.repeat(draw(2), "n -> n 3"), einops.einsum(draw(2, 5), "i j -> i")], "n *")[0]


@program
def kornia():
    import kornia

    x = image(1, 3, 16, 16).requires_grad_()
    warped = kornia.geometry.rotate(kornia.color.rgb_to_lab(x), torch.tensor([20.0]))
    yield from with_gradients(kornia.filters.sobel(kornia.filters.gaussian_blur2d(warped, (3, 3), (1.0, 1.0))), [x])


@program
def torchmetrics():
    from torchmetrics import classification, regression

    scores, target = draw(30, 4).softmax(1), labels(4, 30)
    for kind in ("F1Score", "AUROC", "ConfusionMatrix", "CalibrationError"):
        yield getattr(classification, f"Multiclass{kind}")(4)(scores, target)
    yield regression.SpearmanCorrCoef()(draw(20), draw(20))


@program
def transformers():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    model, tokens = seeded(LlamaForCausalLM(LlamaConfig(vocab_size=20, num_hidden_layers=2, **sizes))), labels(20, 2, 5)
    yield from with_gradients(model(tokens, labels=tokens).loss, model.parameters())
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        yield LlamaForCausalLM.from_pretrained(folder).generate(tokens, max_new_tokens=4, num_beams=2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = {}
    for name in sys.argv[2:] or PROGRAMS:
        rng = np.random.default_rng(0)
        try:
            results[name] = [x.detach().numpy().copy() for x in PROGRAMS[name]()]
        except Exception:
            results[name] = traceback.format_exc()
    with open(sys.argv[1], "wb") as file:
        pickle.dump(results, file)
