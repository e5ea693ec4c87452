import numpy as np
import pytest
import torch
from helpers import smoke
from hypothesis import given
from hypothesis import strategies as st
from vector_quantize_pytorch import ResidualVQ

from pdeherd.config.parts import ContinuousSettings, DiscreteSettings
from pdeherd.config.registry import TOKENIZERS
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries
from pdeherd.physics.generate import GeneratedSplit
from pdeherd.pipeline.stages import Stages
from pdeherd.runtime.world import World
from pdeherd.tokenizers.convolutional import ConvolutionalTokenizer
from pdeherd.tokenizers.fitting import Fitting
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.tokenizers.quantizer import ResidualQuantizer


def fitted(frames, periodic=False, **settings):
    fields = tuple(f"f{index}" for index in range(frames.shape[1]))
    frame = FrameFormat(fields, tuple(frames.shape[2:]), periodic, masked=bool(frames.isnan().any()))
    fitting = Fitting(
        {}, TOKENIZERS.settings(settings.get("kind", "continuous"))(width=8, depth=1, **settings), Symmetries(frame)
    )
    vars(fitting)["training_frames"] = frames
    return ConvolutionalTokenizer.untrained(fitting)


@given(st.lists(st.integers(1, 11), min_size=1, max_size=3), st.integers(1, 3), st.booleans())
def test_a_full_code_restores_any_grid_in_its_own_units(grid, channels, periodic):
    torch.manual_seed(0)
    scales = torch.tensor([1e-6, 1.0, 1e5][:channels]).view(-1, *[1] * len(grid))
    frames = (3 + torch.randn(200, channels, *grid)) * scales
    tokenizer = fitted(frames, periodic, cells=4, code_size=1000, tolerance=0)
    restored = tokenizer.decode(tokenizer.encode(frames.view(4, 50, channels, *grid)))
    torch.testing.assert_close(restored.flatten(0, 1) / scales, frames / scales, atol=1e-4, rtol=0)


@pytest.mark.parametrize("patch", [16, 2000])
def test_the_code_is_as_small_as_the_data_allow_and_keeps_distances(patch):
    torch.manual_seed(0)
    frames = (torch.randn(500, 4, 3) @ torch.randn(3, patch)).view(500, 1, -1)
    frames = torch.cat([frames, -frames])
    tokenizer = fitted(frames, cells=4, code_size=16)
    assert tokenizer.tokens.code == 3
    ratios = tokenizer.encode(frames).flatten(1).norm(dim=1) / frames.flatten(1).norm(dim=1)
    assert ratios.std() / ratios.mean() < 1e-5


def test_a_constant_field_survives():
    frames = torch.cat([torch.randn(50, 1, 8), torch.zeros(50, 1, 8), torch.full((50, 1, 8), 7.0)], 1)
    tokenizer = fitted(frames, cells=4)
    torch.testing.assert_close(tokenizer.decode(tokenizer.encode(frames)), frames, atol=1e-4, rtol=0)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("dims", [1, 2])
def test_only_a_periodic_encoder_sees_across_the_edge(periodic, dims):
    torch.manual_seed(0)
    tokenizer = ConvolutionalTokenizer(
        FrameFormat(("u",), (32,) * dims, periodic), ContinuousSettings(cells=8, width=8, depth=1)
    )
    for weight in tokenizer.parameters():
        weight.data.normal_(std=0.3)
    frames = torch.randn(1, 1, *[32] * dims).repeat(2, *[1] * (1 + dims))
    frames[1, 0, -1] += 1
    first_cell = tokenizer.encode(frames)[:, 0]
    assert torch.allclose(first_cell[0], first_cell[1], atol=1e-5) != periodic


def test_residual_codes_match_the_library():
    torch.manual_seed(0)
    ours, theirs = (
        ResidualQuantizer(4, 32, 2),
        ResidualVQ(dim=4, num_quantizers=2, codebook_size=32, shared_codebook=True),
    )
    theirs.layers[0].codebook = ours.book.normal_()
    latents = torch.randn(3, 50, 4)
    vectors, ids, _ = theirs.eval()(latents)
    assert torch.equal(ours.ids(latents), ids)
    torch.testing.assert_close(ours.book[ids].sum(-2), vectors)


def test_training_and_evaluation_reconstruct_alike():
    frames, settings = torch.randn(64, 1, 32), DiscreteSettings()
    tokenizer = fitted(frames, kind="discrete", cells=8, codebook=32)
    for _ in range(3):
        evaluated = tokenizer.eval().loss(frames, settings)["reconstruction"]
        assert tokenizer.train().loss(frames, settings)["reconstruction"] == evaluated


def test_revived_codes_stay_alive():
    torch.manual_seed(0)
    quantizer, latents = ResidualQuantizer(2, 64, 2), torch.randn(2000, 2)
    for _ in range(20):
        quantizer.learn(latents, quantizer.ids(latents))
    state = quantizer.averages._codebook
    state.embed[0, :32], state.cluster_size[0, :32], state.embed_avg[0, :32] = 100.0, 0.0, 0.0
    books = []
    for _ in range(3):
        quantizer.learn(latents, quantizer.ids(latents))
        books.append(quantizer.book[:32].clone())
    assert books[0].abs().max() < 5
    assert (books[2] - books[0]).norm(dim=1).max() < 0.5  # moved by averaging, and not drawn again
    assert len(set(quantizer.ids(latents).unique().tolist()) & set(range(32))) >= 31


def test_a_discrete_tokenizer_learns_and_uses_its_book():
    def report(steps):
        settings = smoke("recipe=zebra_1d", "tokenizer.cells=16", f"tokenizer.train.steps={steps}")
        return load_tokenizer(Stages(settings, World()).tokenizer_folder).report

    early, late = report(2), report(150)
    assert late["relative_l2"] < min(0.15, early["relative_l2"] / 2)
    assert late["codebook_use"] > 0.7


@pytest.mark.parametrize("name", ["advection", "heat", "burgers", "combined", "wave_2d", "vorticity"])
def test_declared_symmetries_map_solutions_to_solutions(name):
    physics = {"heat": ["forcing_amplitude=0"], "burgers": ["forcing_amplitude=0"], "vorticity": ["solver_points=64"]}
    data = smoke(f"data={name}", *(f"data.physics.{key}" for key in ["frames=2", *physics.get(name, [])])).data
    split = GeneratedSplit.of(data, "train")
    solution = torch.from_numpy(split.solve(range(1), torch.device("cpu")))
    frame = FrameFormat(split.equation.fields, solution.shape[3:], split.equation.periodic)
    for seed in range(8):
        view = Symmetries.of(data, frame).draw(np.random.default_rng(seed))(solution)
        again = split.equation.solve(view[:, 0, 0], split.parameters([0], torch.device("cpu")))
        assert (again - view).norm() / view.norm() < 1e-4
