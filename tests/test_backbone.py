from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import random_backbone, random_tokens
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal
from transformers import LlamaForCausalLM

from pdeherd.models.backbone.attention import Blocked, Causal, Flash, Flex, Masked, has_flash_attention
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.gaussian_mixture import BLUR
from pdeherd.models.backbone.layout import BOS, BOT, EOS, EOT, MARKERS, PAD, lay_out, row_length
from pdeherd.models.backbone.next_token import pick
from pdeherd.models.backbone.objectives import OBJECTIVES
from pdeherd.models.backbone.positions import axis_positions, tagged
from pdeherd.models.backbone.stock import llama_config
from pdeherd.tokenizers.base import FrameTokens

sequences = st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple), min_size=1, max_size=3).map(tuple)
PACK = ((3, 3), (3,))


def plain_row(backbone, pack=PACK, rows=2, length=0):
    return backbone.packed_row(pack, length, rows, torch.float32)


@given(sequences, st.integers(1, 4), st.integers(1, 2), st.integers(0, 3))
def test_layout_spells_the_grammar(pack, cells, per_cell, padding):
    length, expected, numbers = row_length(pack, cells * per_cell) + padding, [], iter(range(MARKERS, 10**6))
    for sequence in pack:
        expected.append(BOS)
        for frames in sequence:
            expected += [BOT, *(next(numbers) for _ in range(frames * cells * per_cell)), EOT]
        expected.append(EOS)
    layout = lay_out(pack, cells, per_cell, False, length)
    assert layout.source.tolist() == expected + [PAD] * padding
    assert (layout.offset[layout.source == BOS] == 0).all()


@given(sequences, st.sampled_from([1, 7, 40]), st.booleans(), st.integers(0, 3))
def test_blocked_attention_equals_masked_attention(pack, cells, whole_frames, padding):
    layout = lay_out(pack, cells, 1, whole_frames, row_length(pack, cells) + padding)
    torch.manual_seed(0)
    inputs, upstream = torch.randn(3, 1, 3, len(layout), 8, requires_grad=True), torch.randn(1, 3, len(layout), 8)
    outputs = [kind(layout)(*inputs, 0.4) for kind in (Blocked, Masked)]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(output, inputs, upstream)[0] for output in outputs]
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("whole_frames", [True, False])
def test_flex_attention_equals_masked_attention(monkeypatch, whole_frames):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setenv("CXX", "none")  # on a CPU, check the mask without waiting for the compiler
    layout = lay_out(((5, 5), (5,)), 16, 1, whole_frames, 260).to(device)
    inputs = torch.randn(3, 2, 2, len(layout), 16, device=device)
    torch.testing.assert_close(Flex(layout)(*inputs, 0.3), Masked(layout)(*inputs, 0.3), atol=1e-3, rtol=1e-3)


def test_causal_attention_equals_masked_attention():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = lay_out(((5, 5), (5,)), 16, 1, False, 260).to(device)
    inputs = torch.randn(3, 2, 2, len(layout), 16, device=device)
    torch.testing.assert_close(Causal(layout)(*inputs, 0.3), Masked(layout)(*inputs, 0.3), atol=1e-4, rtol=1e-3)


def test_flash_attention_equals_masked_attention():
    if not has_flash_attention():
        pytest.skip("flash-attn is not installed")
    layout = lay_out(((5, 5), (5,)), 16, 1, False, 260).to("cuda")
    inputs = torch.randn(3, 2, 2, len(layout), 16, device="cuda", dtype=torch.bfloat16)
    torch.testing.assert_close(Flash(layout, 2)(*inputs, 0.3), Masked(layout)(*inputs, 0.3), atol=3e-2, rtol=3e-2)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_nothing_sees_another_sequence_or_a_later_frame(objective):
    backbone = random_backbone(objective)
    row, tokens = plain_row(backbone), random_tokens(backbone, 2, 3, 3)

    def moved(trajectory, frame):
        changed = tokens.clone()
        changed[:, trajectory, frame] = random_tokens(backbone, 2)
        difference = (backbone.read(changed, row) - backbone.read(tokens, row))[:, row.layout.content]
        return (difference.view(2, 3, 3, -1).abs().amax((0, 3)) > 0).tolist()

    assert moved(0, 1) == [[False, True, True], [True, True, True], [False, False, False]]
    assert moved(1, 2) == [[False, False, False], [False, False, True], [False, False, False]]


def test_next_token_loss_is_that_of_the_stock_llama_on_each_sequence_alone():
    backbone = random_backbone("next_token")
    tokens, stock = (
        random_tokens(backbone, 1, 3, 3),
        LlamaForCausalLM(llama_config(backbone.settings, backbone.tokens, backbone.context_length)),
    )
    backbone.use_geometry(torch.randn(16, 4))
    backbone.geometry.to_output.data.normal_(std=0.2)
    ours = backbone.loss(tokens, torch.ones(1, 3, dtype=torch.bool), None, plain_row(backbone, rows=1, length=90))
    backbone.fold_geometry()
    stock.load_state_dict(backbone.state_dict())
    total = count = 0
    for group in (tokens[0, :2], tokens[0, 2:]):
        body = [token for trajectory in group for token in (16 + BOT, *trajectory.flatten().tolist(), 16 + EOT)]
        ids = torch.tensor([[16 + BOS, *body, 16 + EOS]])
        total, count = total + stock(ids, labels=ids).loss * (len(body) + 1), count + len(body) + 1
    torch.testing.assert_close(ours["loss"], total / count)


def test_mixture_loss_is_the_likelihood_under_torch_distributions():
    backbone = random_backbone("mixture")
    tokens, row = random_tokens(backbone, 2, 3, 3), plain_row(backbone)
    hidden = backbone.read(tokens, row)[:, row.layout.content - 1].view(2, 3, 3, 4, -1)
    logits, means, deviations = backbone._mixture(hidden, torch.cat([0 * tokens[:, :, :1], tokens[:, :, :-1]], 2))
    mixture = MixtureSameFamily(Categorical(logits=logits), Independent(Normal(means, deviations), 1))
    loss = backbone.loss(tokens, torch.ones(2, 3, dtype=torch.bool), torch.zeros_like(tokens), row)["loss"]
    torch.testing.assert_close(loss, -mixture.log_prob(tokens).mean() / 3)
    assert deviations.min() >= BLUR


def test_the_energy_score_teaches_the_true_spread():
    """Frames are a random walk whose steps, of size 0.3, are shared by all cells."""
    backbone = random_backbone("next_frame")
    for weight in (*backbone.head.parameters(), *backbone.spread.log_size.parameters()):
        weight.data.zero_()
    row, optimizer = plain_row(backbone, ((3,),), 64), torch.optim.Adam(backbone.spread.parameters(), 0.01)
    for step in range(250):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 250)
        tokens = 5 + (0.3 * torch.randn(64, 1, 3, 1, 1)).cumsum(2).expand(-1, -1, -1, 4, 3)
        noise = torch.randn(64, *backbone.noise_shape(1, 3, backbone.tokens))
        optimizer.zero_grad()
        backbone.loss(tokens, torch.ones(64, 1, dtype=torch.bool), noise, row)["loss"].backward()
        optimizer.step()
    hidden = backbone.read(tokens, row)[:, row.layout.content[4:8]].repeat(32, 1, 1)
    noise = torch.randn(2048, backbone.noise_per_unit(backbone.tokens))
    drawn = backbone.draw(hidden, torch.zeros(2048, 4, 3), noise, torch.ones(1), Context(backbone.tokens))
    assert drawn.std().item() == pytest.approx(0.3, rel=0.15)
    assert np.corrcoef(drawn[:, 0, 0].detach(), drawn[:, 3, 2].detach())[0, 1] > 0.9


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_empty_slots_do_not_count(objective):
    backbone = random_backbone(objective)
    tokens, present = random_tokens(backbone, 2, 3, 3), torch.tensor([[True, False, True]] * 2)
    other, noise = tokens.clone(), torch.randn(2, *backbone.noise_shape(3, 3, backbone.tokens))
    other[:, 1] = random_tokens(backbone, 2, 3)
    first, second = (backbone.loss(each, present, noise, plain_row(backbone)) for each in (tokens, other))
    name = "code_loss" if objective == "next_token" else "loss"
    torch.testing.assert_close(first[name], second[name])


def test_pick_follows_the_tempered_distribution():
    torch.manual_seed(0)
    logits, normal = torch.tensor([0.0, 1.0, -1.0, 0.5]).expand(20480, -1), torch.randn(20480, 1)
    counts = pick(logits, normal, torch.tensor(0.7)).flatten().bincount()
    assert chisquare(counts, 20480 * (logits[0].double() / 0.7).softmax(0)).pvalue > 0.01
    assert (pick(logits, normal, torch.tensor(0.0)) == 1).all()


def test_far_positions_stay_distinct():
    backbone = random_backbone("next_token", cells=(16, 16))
    positions = backbone.packed_row(((8, 8),), 0, 1, torch.bfloat16).positions
    cos, sin = positions.cos, positions.sin
    assert (cos.shape[1], cos.dtype) == (8198, torch.float32)
    assert (torch.cat([cos, sin], -1).diff(dim=1).norm(dim=-1) > 0.5).all()


@pytest.mark.parametrize("fast", ["compiled", "recomputed", "bf16"])
def test_fast_paths_equal_the_plain_one(fast):
    backbone = random_backbone("next_frame")
    tokens, row = random_tokens(backbone, 2, 3, 3), plain_row(backbone)
    batch = tokens, torch.ones(2, 3, dtype=torch.bool), torch.randn(2, *backbone.noise_shape(3, 3, backbone.tokens))

    def gradient(row):
        backbone.zero_grad()
        backbone.loss(*batch, row)["loss"].backward()
        return torch.cat([weight.grad.flatten() for weight in backbone.model.layers.parameters()])

    plain = gradient(replace(row, attention=Masked(row.layout)))
    if fast == "compiled":
        backbone.compile_layers()
    backbone.recomputes_activations = fast == "recomputed"
    tuned = gradient(replace(row, dtype=torch.bfloat16) if fast == "bf16" else row)
    assert (tuned - plain).norm() / plain.norm() < (0.1 if fast == "bf16" else 1e-4)


def test_five_examples_draw_as_much_attention_as_one():
    torch.manual_seed(0)
    frames, query, shares = torch.randn(2, 4, 16), torch.randn(16), []
    for examples in (1, 5):
        layout = lay_out(((1,) * (examples + 1),), 4, 1, True)
        tags = axis_positions(layout, FrameTokens((4,), True, 1, None), 16).tags[:, layout.content]
        keys = torch.cat([frames[0].repeat(examples, 1), frames[1]])
        queries, keys = tagged(query.expand_as(keys), keys, tags)
        shares.append((keys @ queries[-1] / 4).softmax(0)[-4:].sum())
    torch.testing.assert_close(*shares)
