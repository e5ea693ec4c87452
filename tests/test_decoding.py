"""Decoding in batches and chunks, its memory, and on a GPU its kernels and graphs."""

import copy
import gc
import weakref

import pytest
import torch
from helpers import pdeherd, random_backbone, random_tokens

from pdeherd import PdeherdError
from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone import cached_decoder, decoder_pool
from pdeherd.models.backbone.cached_decoder import CachedDecoder, PromptShape
from pdeherd.models.backbone.objectives import OBJECTIVES, new_backbone
from pdeherd.models.backbone.rollout import RolloutSampler
from pdeherd.runtime import acceleration
from pdeherd.tokenizers.base import FrameTokens

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
WINDOW = 4


def sampler_of(backbone, precision="fp32", compile=False):
    return RolloutSampler(backbone, WINDOW, 1, precision, compile)


def rollout(sampler, cases=5, draws=3, steps=5, seed=0):
    """Over two windows: in the first the draws share a prompt, and in the second each has its own."""
    backbone = sampler.backbone
    torch.manual_seed(seed)
    prompt = (random_tokens(backbone, cases, *lead).to(backbone.device) for lead in ((1,), (1, WINDOW)))
    temperatures = torch.linspace(0.2, 1, draws).tolist()
    windows = sampler.windows(backbone.tokens, *prompt, 1, steps, temperatures, range(cases))
    return torch.cat([tokens for _, tokens in windows], 2).cpu()


@pytest.fixture
def decoders(monkeypatch):
    """The shape of each decoder made, with how many were then alive. Only reference counting frees them."""
    alive, made, start = weakref.WeakSet(), [], CachedDecoder.__init__

    def noted(self, *arguments):
        start(self, *arguments)
        alive.add(self)
        made.append((self.shape, len(alive)))

    monkeypatch.setattr(CachedDecoder, "__init__", noted)
    gc.disable()
    yield made, alive
    gc.enable()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("limit", [1, 150_000])
def test_results_do_not_depend_on_the_batches(objective, limit, decoders):
    backbone = random_backbone(objective)
    whole, small = rollout(sampler_of(backbone)), sampler_of(backbone)
    small.decoders.limit = limit
    torch.testing.assert_close(rollout(small), whole, atol=1e-3, rtol=1e-3)
    rows = [shape.cases * shape.draws for shape, _ in decoders[0]]
    assert rows[:2] == [15, 15]
    assert max(rows[2:]) < (2 if limit == 1 else 15)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_prefill_in_chunks_equals_one_in_a_piece(objective, monkeypatch):
    backbone, queries = random_backbone(objective), []
    whole, attend = rollout(sampler_of(backbone)), torch.nn.functional.scaled_dot_product_attention

    def noted(query, *arguments, **options):
        queries.append(query.shape[2])
        return attend(query, *arguments, **options)

    monkeypatch.setattr(cached_decoder, "PREFILL_CHUNK", 5)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    torch.testing.assert_close(rollout(sampler_of(backbone)), whole, atol=1e-3, rtol=1e-3)
    assert max(queries) < 5 + backbone.tokens.cell_count


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    backbone, run, room = random_backbone("next_frame"), CachedDecoder.run, 4
    whole = rollout(sampler_of(backbone))

    def within_room(self, *arguments):
        if self.shape.cases * self.shape.draws > room:
            raise torch.OutOfMemoryError
        return run(self, *arguments)

    monkeypatch.setattr(CachedDecoder, "run", within_room)
    torch.testing.assert_close(rollout(sampler_of(backbone)), whole, atol=1e-3, rtol=1e-3)
    room = 0
    with pytest.raises(PdeherdError, match="single forecast does not fit"):
        rollout(sampler_of(backbone))


def test_live_caches_stay_within_the_limit_over_many_shapes(decoders):
    sampler = sampler_of(random_backbone("next_frame"))
    sampler.decoders.limit = 400_000
    for cases in range(1, 9):
        rollout(sampler, cases)
        assert sum(cache.nbytes for each in decoders[1] for cache in each.caches) <= 400_000
    assert len(decoders[0]) > 12
    del sampler
    assert not decoders[1]


def test_a_full_evaluation_keeps_few_decoders_alive(trained, decoders, tmp_path, monkeypatch):
    monkeypatch.setattr(decoder_pool, "MOST_DECODERS", 2)
    run = trained("herd_1d")
    for record in decoders:
        record.clear()
    pdeherd("evaluate", "evaluation.sweep=true", model=run, output=tmp_path / "again")
    assert len(decoders[0]) > 2 >= max(alive for _, alive in decoders[0])


def test_a_failed_forecast_does_not_spoil_the_next(monkeypatch):
    monkeypatch.setenv("CXX", "none")  # the masked caches of a GPU, without compiling
    backbone = random_backbone("next_frame")
    sampler = sampler_of(backbone, compile=True)
    first = rollout(sampler)
    for kept in sampler.decoders.kept.values():
        for cache in kept.caches:
            cache.fill_(torch.nan)
    torch.testing.assert_close(rollout(sampler), first)


@pytest.mark.parametrize(("kernels", "cause"), [(lambda _, hidden, __: -hidden, "differ"), (None, "failed")])
def test_kernels_that_fail_or_differ_give_way_to_pytorch(kernels, cause, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "none")
    monkeypatch.setattr(CachedDecoder, "_read_by_kernels", kernels)
    sampler = sampler_of(random_backbone("mixture"), compile=True)
    plain = rollout(sampler)
    for kept in sampler.decoders.kept.values():
        kept.has_kernels = True
    torch.testing.assert_close(rollout(sampler), plain)
    assert f"kernels {cause}" in capsys.readouterr().out


@needs_gpu
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("cases", "draws"), [(1, 1), (3, 40)])
def test_kernels_and_graphs_decode_as_the_cpu_does(objective, cases, draws, monkeypatch):
    monkeypatch.setattr(cached_decoder, "PASSES_TO_REPAY_A_CAPTURE", 2)
    backbone = random_backbone(objective)
    on_cpu, on_gpu = sampler_of(backbone), sampler_of(copy.deepcopy(backbone).cuda())
    for seed in range(4):
        ours, reference = (rollout(each, cases, draws, seed=seed).flatten(2) for each in (on_gpu, on_cpu))
        # Rounding can tip a discrete choice, and all that follows it.
        assert torch.isclose(ours, reference, 1e-2, 1e-2).all(-1).float().mean() > 0.95
    for kept in on_gpu.decoders.kept.values():
        assert hasattr(kept.prefill_graph, "result")
        assert kept.has_kernels == (objective != "next_frame" and acceleration.can_compile(kept.backbone.device))


@needs_gpu
@pytest.mark.parametrize(("cases", "draws"), [(1, 1), (9, 17)])
@torch.no_grad()
def test_the_bf16_kernels_equal_pytorch_on_a_long_context(cases, draws):
    torch.manual_seed(0)
    settings = ModelSettings(objective="next_token", width=384, depth=2, heads=8, init="stock")
    backbone = new_backbone(settings, FrameTokens((16, 16), True, 1, 16), 8192).cuda()
    llama = sampler_of(backbone, "bf16").decoders.llama
    own = CachedDecoder(backbone, llama, PromptShape(cases, draws, 1, 10, 1, 2), compile=False)
    hidden, position = torch.randn(cases * draws, 1, 384).cuda() / 50, torch.tensor([own.prompt_length + 300]).cuda()
    for cache in own.caches:
        cache.normal_(std=3)
    ours, reference = own._read_by_kernels(hidden, position), own._read_by_pytorch(hidden, position)
    assert (ours - reference).norm() < 0.03 * (reference - hidden).norm()


@needs_gpu
def test_a_gpu_short_of_memory_still_decodes_and_gets_it_back():
    backbone = new_backbone(ModelSettings(objective="next_frame"), FrameTokens((8, 8), True, 8, None), 8192).cuda()
    sampler = sampler_of(backbone, "bf16")
    rollout(sampler_of(backbone, "bf16"), 1)
    before, total = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[1]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 6e8) / total)
    try:
        assert rollout(sampler, 200).isfinite().all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sampler.decoders.limit < 2e9
    del sampler
    assert torch.cuda.memory_allocated() < before + 1e8
