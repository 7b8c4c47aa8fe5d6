"""Objects that PyTorch pickled whole go on in Lamina as they would have there."""

import io
import pickle

import pytest
import torch
from peers import test_distributions as distributions
from peers.side_by_side import assert_same, programs
from peers.test_optim import OPTIMIZERS, SCHEDULES, optimizer_of, rates

import lamina

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def passed(obj, writer=torch, reader=lamina, weights_only=False, **options):
    writer.save(obj, file := io.BytesIO())
    file.seek(0)
    return reader.load(file, weights_only=weights_only, **options)


def test_the_version_compares_as_one_and_goes_back():
    version = passed(torch.__version__)
    assert str(version) == str(torch.__version__) and version > "2.9"
    assert type(passed(version, lamina, torch)) is type(torch.__version__)


@pytest.mark.parametrize(("name", "options"), dict(OPTIMIZERS).items())
def test_an_optimizer_goes_on(name, options):
    def step(optimizer):
        [weight] = optimizer.param_groups[0]["params"]
        weight.grad = weight.detach() * 0.5 + 1
        optimizer.step()
        return weight.detach()

    theirs = getattr(torch.optim, name)([torch.tensor([[1.0, -2.0], [0.5, 3.0]], requires_grad=True)], **options)
    step(theirs)
    ours = passed(theirs, map_location="reference")
    assert type(ours) is getattr(lamina.optim, name)
    assert_same([step(ours)], [step(theirs)], 1e-3 if name == "Muon" else 1e-6)


def halved(epoch):
    return 0.5**epoch


@pytest.mark.parametrize("make", [*SCHEDULES, lambda s, o: s.LambdaLR(o, halved)])
def test_a_schedule_goes_on(make):
    theirs = make(torch.optim.lr_scheduler, optimizer_of(torch))
    rates([theirs], [()] * 3)
    for name in {"lr_lambdas", "_scale_fn_custom"} & vars(theirs).keys():  # a lambda cannot be pickled
        vars(theirs)[name] = [halved] * 2 if name == "lr_lambdas" else vars(theirs)[name] and halved
    ours = passed(theirs, map_location="reference")
    assert isinstance(ours, lamina.optim.lr_scheduler.LRScheduler)
    assert_same([lamina.tensor(rates([ours], [()] * 9))], [torch.tensor(rates([theirs], [()] * 9))], 1e-6)


@pytest.mark.parametrize("program", distributions.DISTRIBUTIONS)
def test_a_distribution_is_the_same(program):
    [theirs] = distributions.run(distributions.scopes()[1], program)
    torch.manual_seed(0)
    value = theirs.sample((2,))
    ours, our_value = passed([theirs, value], map_location="reference")
    wider = (2, *theirs.batch_shape)
    if not program.startswith("Gumbel"):  # PyTorch leaves out what an inverse transform inverts, and cannot either
        assert ours.sample().shape == theirs.sample().shape
    assert_same(
        [ours.log_prob(our_value).detach(), ours.expand(wider).log_prob(our_value).detach()],
        [theirs.log_prob(value).detach(), theirs.expand(wider).log_prob(value).detach()],
        1e-4,
    )


NAMES = programs("""
    relu  |  einsum  |  conv2d  |  svd_lowrank  |  linalg.norm  |  fft.rfft  |  special.erf  |  Tensor.add
    nn.functional.gelu  |  nn.functional.logsigmoid  |  nn.functional.threshold  |  nn.init.xavier_uniform_
    Tensor.norm  |  optim.AdamW  |  FloatTensor  |  strided
""")


@pytest.mark.parametrize("name", NAMES)
def test_a_function_or_a_class_is_laminas_own(name):
    assert passed(eval(f"torch.{name}")) is eval(f"lamina.{name}")


def test_a_generator_and_its_state_give_repeatable_draws():
    def draws(generator):
        return lamina.rand(3, generator=generator, device="reference").tolist()

    theirs = torch.Generator().manual_seed(-3)
    assert draws(passed(theirs)) == draws(lamina.Generator().manual_seed(-3))
    seen = []
    for _ in range(3):
        torch.rand(624, generator=theirs)
        lamina.set_rng_state(passed(theirs.get_state(), weights_only=True))
        assert lamina.initial_seed() == theirs.initial_seed()
        seen.append(tuple(draws(None)))
        assert list(seen[-1]) == draws(passed(theirs)) == draws(pickle.loads(pickle.dumps(passed(theirs))))
    assert len(set(seen)) == 3


@pytest.mark.parametrize(("writer", "reader"), [(lamina, torch), (torch, lamina)], ids=["to", "from"])
def test_meta_tensors(writer, reader):
    tensors = writer.nn.Linear(3, 2, device="meta").weight, writer.empty(2, 3, device="meta", dtype=writer.int8).t()
    weight, x = passed(tensors, writer, reader, weights_only=True)
    assert (type(weight), weight.is_meta, weight.requires_grad) == (reader.nn.Parameter, True, True)
    assert (x.is_meta, x.dtype, x.shape, x.stride()) == (True, reader.int8, (3, 2), (1, 3))


def test_a_scaler_a_loader_a_result_and_a_lazy_module():
    scaler = torch.amp.GradScaler("cpu", init_scale=8, growth_interval=5)
    scaler.scale(torch.ones(()))
    assert passed(scaler).state_dict() == scaler.state_dict()
    loader = torch.utils.data.DataLoader(torch.utils.data.StackDataset([1, 2, 3]), 2)
    assert [batch.tolist() for (batch,) in passed(loader)] == [[1, 2], [3]]
    assert passed(torch.tensor([1, 5]).max(0)).indices.item() == 1
    lazy = passed(torch.nn.LazyLinear(2))
    assert (lazy(lamina.ones(3)).shape, type(lazy)) == ((2,), lamina.nn.Linear)


def test_by_default_such_objects_must_be_allowed():
    optimizer = torch.optim.SGD([torch.ones(1)], 0.25)
    for obj in (optimizer, torch.relu, torch.Generator(), torch.__version__):
        with pytest.raises((pickle.UnpicklingError, RuntimeError), match=r"not allowed|cannot read"):
            passed(obj, weights_only=True)
    with lamina.serialization.safe_globals([lamina.distributions.Bernoulli]):
        assert passed(torch.distributions.Bernoulli(0.5), weights_only=True).param_shape == ()


def test_the_capability_is_pytorchs_word():
    theirs = torch.backends.cpu.get_cpu_capability()
    assert lamina.backends.cpu.get_cpu_capability() == (theirs if theirs.startswith("AVX") else "DEFAULT")
