"""The layers that take points, against autograd and under changes that must not matter."""

import pytest
import torch
from helpers import randomised
from hypothesis import given, settings
from hypothesis import strategies as st

from pdeherd.config.parts import FieldShape, IpotEncoder, IpotSettings
from pdeherd.config.registry import TOKENIZERS
from pdeherd.data import clouds
from pdeherd.data.clouds import Cloud
from pdeherd.data.frame_format import FrameFormat
from pdeherd.models.heads.head import HeadConfig
from pdeherd.models.heads.ipot import Ipot
from pdeherd.nn import attention, neural_field
from pdeherd.nn.neural_field import ModulatedField, _QuickWaves

FRAME = FrameFormat(("u", "v"), (), False, axes=2)


def solver(kind):
    """A network, and its function from a cloud and queries to values."""
    torch.manual_seed(0)
    if kind == "ipot":
        head = randomised(Ipot(HeadConfig(IpotSettings(width=16, latents=5), FRAME, IpotEncoder(), 2), None))
        return head, lambda cloud, queries: next(head._rollout(cloud, queries, 1, None))
    own = {"field": {"frequency": 3}} if kind == "coral" else {}
    shape = TOKENIZERS.settings(kind)(cells=3, code_size=4, width=16, depth=2, **own)
    tokenizer = randomised(TOKENIZERS[kind](FRAME, shape), 0.1)
    return tokenizer, lambda cloud, queries: tokenizer.targets(tokenizer.analyse(cloud), queries)


SOLVERS = {kind: solver(kind) for kind in ("coral", "aroma", "ipot")}


@pytest.mark.parametrize("kind", SOLVERS)
@settings(max_examples=15)
@given(st.integers(1, 60), st.integers(0, 30), st.integers(0, 3), st.booleans(), st.integers(0, 1000))
def test_padding_order_and_companions_change_nothing(kind, count, padding, companions, training, seed):
    (network, solve), _ = SOLVERS[kind], torch.manual_seed(seed)
    network.train(training)
    rows, queries = 1 + companions, torch.rand(1, 7, 2)
    points, values = torch.rand(rows, count + padding, 2), 3 * torch.randn(rows, count + padding, 2)
    weights = torch.full((rows, count + padding), 1 / (count + padding))
    weights[0] = (torch.arange(count + padding) < count) / count
    order, asked = torch.randperm(count + padding), torch.randperm(7)
    alone = solve(Cloud.of(values[:1, :count].mT, points[0, :count]), queries)
    among = solve(Cloud(points[:, order], values[:, order], weights[:, order]), queries[:, asked].expand(rows, -1, -1))
    torch.testing.assert_close(among[:1], alone[:, asked], atol=2e-4, rtol=1e-4)
    assert not torch.allclose(alone, solve(Cloud.of(1 + values[:1, :count].mT, points[0, :count]), queries), atol=1e-3)


@pytest.mark.parametrize("kind", SOLVERS)
def test_working_in_pieces_changes_nothing(kind, monkeypatch):
    (network, solve), cloud = SOLVERS[kind], Cloud.of(torch.randn(2, 2, 900), torch.rand(900, 2))
    whole = solve(cloud, cloud.points) if network.train() else None
    for module in (clouds, attention, neural_field):
        monkeypatch.setattr(module, "POINTS_PER_PIECE", 100)
    network.eval()
    assert len(cloud.pieces()) == 4
    torch.testing.assert_close(solve(cloud, cloud.points), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("basis", ["siren", "fourier"])
def test_the_written_out_inner_steps_give_autograds_second_order_gradients(basis):
    torch.manual_seed(0)
    field = ModulatedField(2, 3, 5, 8, 3, FieldShape(basis=basis, frequency=3, inner_rate=0.1)).double()
    cloud = Cloud.of(torch.randn(2, 3, 20).double(), torch.rand(20, 2).double())

    def loss(code):
        return (field(code, cloud.points) - cloud.values).square().mean((1, 2)).sum()

    code = torch.zeros(2, 5, dtype=torch.float64, requires_grad=True)
    for _ in range(3):
        code = code - field.log_rate.exp() * torch.autograd.grad(loss(code), code, create_graph=True)[0]
    ours, plain = (torch.autograd.grad(loss(each), list(field.parameters())) for each in (field.encode(cloud), code))
    torch.testing.assert_close(ours, plain)


def test_the_quick_sine_and_its_gradient():
    angle = torch.linspace(-60, 60, 10001, requires_grad=True)
    quick, exact = _QuickWaves.apply(angle), (angle.sin(), angle.cos())
    torch.testing.assert_close(quick, exact, atol=3e-5, rtol=0)
    slopes = [torch.autograd.grad((sine + 2 * cosine).sum(), angle) for sine, cosine in (quick, exact)]
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=0)
