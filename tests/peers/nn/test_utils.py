"""Reparametrized, pruned and fused layers, and modules that PyTorch saved whole, act as PyTorch's do."""

import copy
import io

import numpy as np
import pytest
import torch
import torch.nn.utils.prune

import lamina
import lamina.nn.utils.prune

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:enable_nested_tensor is True")

SIGNALS = np.random.default_rng(0).standard_normal((3, 4, 4))


def twins(make):
    torch.manual_seed(0)
    theirs, ours = make(torch.nn).double(), make(lamina.nn).to("reference", lamina.float64)
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: lamina.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    return ours, theirs


def observe(library, layer):
    """Two calls before one backward, as a GAN makes."""
    x = library.tensor(SIGNALS, device="cpu" if library is torch else "reference")
    outputs = [y[0] if isinstance(y, tuple) else y for y in (layer(x), layer(2 * x))]
    layer.zero_grad()
    sum(y.sin().sum() for y in outputs).backward()
    gradients = [x.grad for x in layer.parameters() if x.grad is not None]
    return [x.numpy(force=True) for x in (*outputs, *gradients, *layer.state_dict().values())]


def assert_alike(ours, theirs):
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    for got, want in zip(observe(lamina, ours), observe(torch, theirs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8, strict=True)


LAYERS = {
    "conv": lambda nn: nn.Conv1d(4, 6, 2),
    "transposed": lambda nn: nn.ConvTranspose1d(4, 3, 2),
    "square": lambda nn: nn.Linear(4, 4),
    "tall": lambda nn: nn.Linear(4, 6),
    "wide": lambda nn: nn.Linear(4, 2),
    "gru": lambda nn: nn.GRU(4, 3),
}


@pytest.mark.parametrize("is_hook", [True, False])
@pytest.mark.parametrize(
    ("kind", "layer", "options"),
    [
        ("weight_norm", "conv", {}),
        ("weight_norm", "conv", {"dim": None}),
        ("weight_norm", "conv", {"name": "bias"}),
        ("weight_norm", "gru", {"name": "weight_hh_l0", "dim": 1}),
        ("spectral_norm", "conv", {"n_power_iterations": 2}),
        ("spectral_norm", "transposed", {}),
    ],
)
def test_norms_of_weights(kind, layer, options, is_hook):
    def make(nn):
        return getattr(nn.utils if is_hook else nn.utils.parametrizations, kind)(LAYERS[layer](nn), **options)

    pair, name = twins(make), options.get("name", "weight")
    assert_alike(*pair)
    for utils, module in zip((lamina.nn.utils, torch.nn.utils), pair):
        (getattr(utils, f"remove_{kind}") if is_hook else utils.parametrize.remove_parametrizations)(
            module.eval(), name
        )
    assert_alike(*pair)


@pytest.mark.parametrize("layer", ["square", "tall", "wide"])
@pytest.mark.parametrize(
    "options", [{}, {"orthogonal_map": "cayley"}, {"orthogonal_map": "householder", "use_trivialization": False}]
)
def test_orthogonal(layer, options):
    ours, theirs = twins(lambda nn: nn.utils.parametrizations.orthogonal(LAYERS[layer](nn), **options))
    assert_alike(ours, theirs)
    rows, columns = ours.weight.shape
    wanted = np.linalg.qr(np.random.default_rng(1).standard_normal((max(rows, columns), min(rows, columns))))[0]
    wanted = wanted if rows >= columns else wanted.T
    ours.weight = lamina.tensor(wanted, device="reference")
    np.testing.assert_allclose(ours.weight.numpy(force=True), wanted, atol=1e-10)


def test_parametrizations_chain_and_copies_are_independent():
    def make(nn):
        layer = nn.Linear(4, 4)
        for function in (nn.Tanh(), nn.Softmax(0)):
            nn.utils.parametrize.register_parametrization(layer, "weight", function)
        return layer

    ours, theirs = twins(make)
    parametrize = lamina.nn.utils.parametrize
    twin = parametrize.remove_parametrizations(copy.deepcopy(ours), "weight", leave_parametrized=False)
    assert type(twin) is parametrize.type_before_parametrizations(ours) is lamina.nn.Linear
    assert_alike(ours, theirs)
    with parametrize.cached():
        assert ours.weight is ours.weight
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(twin, "weight", lamina.nn.Flatten(0))
    assert twin.weight.shape == (4, 4)


def test_pruning():
    pair = twins(lambda nn: nn.Sequential(nn.Conv1d(4, 6, 2), nn.Linear(3, 5)))
    for prune, (conv, linear) in zip((lamina.nn.utils.prune, torch.nn.utils.prune), pair):
        prune.l1_unstructured(conv, "weight", 0.2)
        prune.ln_structured(conv, "weight", 2, 2, 0)
        prune.ln_structured(conv, "weight", 0.3, 1, 1)
        prune.global_unstructured([(conv, "weight"), (linear, "bias")], prune.L1Unstructured, amount=0.25)
    assert_alike(*pair)
    for prune, model in zip((lamina.nn.utils.prune, torch.nn.utils.prune), pair):
        assert prune.is_pruned(model) and not prune.is_pruned(prune.remove(model[0], "weight"))
    assert_alike(*pair)
    layer = lamina.nn.utils.prune.random_structured(lamina.nn.Linear(5, 3, device="reference"), "weight", 2, 1)
    assert sorted(layer.weight_mask.sum(0).tolist()) == [0, 0, 3, 3, 3]


@pytest.mark.parametrize(("layer", "channels"), [("conv", 6), ("transposed", 3)])
def test_fusion_and_vectors(layer, channels):
    pair, fused = twins(lambda nn: nn.Sequential(LAYERS[layer](nn), nn.BatchNorm1d(channels))), []
    assert_alike(*pair)
    for utils, model in zip((lamina.nn.utils, torch.nn.utils), pair):
        utils.vector_to_parameters(utils.parameters_to_vector(model.parameters()).flip(0), model.parameters())
        fused.append(utils.fuse_conv_bn_eval(*model.eval(), layer == "transposed"))
    assert_alike(*fused)


def test_the_other_initialisers():
    for shape, groups in [((4, 3, 3), 2), ((2, 3, 2, 5), 1)]:
        ours = lamina.nn.init.dirac_(lamina.ones(shape, device="reference"), groups)
        assert ours.tolist() == torch.nn.init.dirac_(torch.ones(shape), groups).tolist()
        assert lamina.nn.init._calculate_fan_in_and_fan_out(ours) == torch.nn.init._calculate_fan_in_and_fan_out(ours)
    sparse = lamina.nn.init.sparse_(lamina.ones(10, 4, device="reference"), 0.25)
    assert (sparse == 0).sum(0).tolist() == [3] * 4


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.GELU(), nn.LSTM(4, 3, 2)),
        lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu"), 2),
        lambda nn: nn.DataParallel(nn.utils.weight_norm(nn.Linear(4, 2))),
    ],
)
def test_a_module_that_pytorch_saved_whole(make, weights_only):
    theirs, allowed = make(torch.nn).double(), [type(module) for module in make(lamina.nn).modules()]
    torch.save(theirs, file := io.BytesIO())
    weight_norm = next(iter(lamina.nn.utils.weight_norm(lamina.nn.Linear(1, 1))._forward_pre_hooks.values()))
    with lamina.serialization.safe_globals([*allowed, lamina.nn.functional.gelu, type(weight_norm)]):
        ours = lamina.load(io.BytesIO(file.getvalue()), "reference", weights_only=weights_only)
    assert_alike(ours, theirs)
