"""Shards and the sampler, on trajectories whose values spell out who they are."""

import io
import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import webdataset
from helpers import drifting_waves, pdeherd, refusal, smoke
from hypothesis import given
from hypothesis import strategies as st

from pdeherd.data.dataset import Dataset
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.symmetry import Symmetries
from pdeherd.pipeline.stages import Stages
from pdeherd.runtime.files import checksum, remove, write_versioned
from pdeherd.runtime.world import World
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.tokenizers.loading import load_tokenizer
from pdeherd.tokenizers.sequences import SequenceSampler, fit_packs
from pdeherd.tokenizers.shard_writer import ShardWriter
from pdeherd.tokenizers.shards import ShardSet


class Verbatim:
    tokens = FrameTokens((1,), False, 4, None)
    frame = FrameFormat(("u",), (4,), False)

    def encode(self, frames):
        return frames


def labelled_shards(folder, environment, megabytes=0.05, views=1):
    """A frame holds its trajectory, environment, time and a one, which a negated view turns to minus one."""
    environment, frames = np.array(environment), 6 + np.arange(len(environment)) % 3

    def read(row):
        return np.array([[[row, environment[row], time, 1]] for time in range(frames[row])], np.float32)

    dataset = Dataset("labels", ("u",), (4,), False, environment, frames, read)
    writer = ShardWriter("train", dataset, Verbatim(), Symmetries(Verbatim.frame, ["negate"]), views, megabytes, seed=0)
    for name in writer.shards:
        writer.write(folder, name)
    splits = {"train": {"views": views, "shards": [writer.describe(folder, name) for name in writer.shards]}}
    write_versioned(folder / "manifest.json", "shards", {"dtype": "<f4", "frame_shape": [1, 4], "splits": splits})
    return ShardSet(folder)


@given(
    environment=st.lists(st.integers(0, 7), min_size=1, max_size=40),
    packs=st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=3), min_size=1, max_size=3),
    step=st.integers(0, 10**6),
)
def test_a_sequence_is_one_environment_window_and_view(tmp_path_factory, environment, packs, step):
    shards = labelled_shards(tmp_path_factory.mktemp("shards"), environment, views=4)
    sampler = SequenceSampler(shards, "train", fit_packs(packs, max(Counter(environment).values())), 4, 3, seed=1)
    tokens, present = sampler.read(step, range(3))
    borders = np.cumsum(sampler.pack(step))[:-1]
    for row, filled in zip(tokens[:, :, :, 0], present, strict=True):
        for sequence, real in zip(np.split(row, borders), np.split(filled, borders), strict=True):
            assert real.tolist() == sorted(real, reverse=True)  # gaps come last, where nothing sees them
            assert len(np.unique(sequence[real, :, 3])) == 1
            trajectories, environments, times, _ = np.abs(sequence[real]).transpose(2, 0, 1).astype(int)
            assert len(np.unique(environments)) == 1
            assert (
                len(set(trajectories[:, 0])) == real.sum() >= min(len(real), 8, environment.count(environments[0, 0]))
            )
            assert (times == times[0, 0] + np.arange(4)).all()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 9))
def test_fitted_packs_keep_their_size(pack, largest):
    (fitted,) = fit_packs([pack], largest)
    assert sum(fitted) == sum(pack)
    assert max(fitted) == min(largest, max(pack))


@pytest.mark.parametrize(("megabytes", "shard_count"), [(0.06, 3), (0.005, 32)])
def test_each_sample_leads_once_an_epoch_however_the_batch_is_divided(tmp_path, megabytes, shard_count):
    shards = labelled_shards(tmp_path, np.arange(64) // 2, megabytes)
    assert len(shards.entries("train")) == shard_count
    readers = [SequenceSampler(ShardSet(tmp_path), "train", [(2,)], 4, 8, seed=0) for _ in range(4)]
    epochs = []
    for epoch in range(2):
        steps = range(8 * epoch, 8 * epoch + 8)
        divided = [
            reader.read(step, range(2 * at, 2 * at + 2))[0] for step in steps for at, reader in enumerate(readers)
        ]
        whole = [SequenceSampler(shards, "train", [(2,)], 4, 8, seed=0).read(step, range(8))[0] for step in steps]
        np.testing.assert_array_equal(np.concatenate(divided), np.concatenate(whole))
        epochs.append(np.concatenate(whole)[:, 0, 0, 0, 0].tolist())
        assert sorted(epochs[-1]) == list(range(64))
    assert epochs[0] != epochs[1]


def test_all_companions_windows_and_views_come_up(tmp_path):
    sampler = SequenceSampler(labelled_shards(tmp_path, [0] * 4, views=8), "train", [(2,)], 4, 600, seed=0)
    first_frames = sampler.read(0, range(600))[0][:, :, 0, 0]
    pairs = Counter(map(tuple, np.abs(first_frames[..., 0]).tolist()))
    assert len(pairs) == 12
    assert min(pairs.values()) > 30
    assert set(np.abs(first_frames[:, 0, 2])) == {0, 1, 2, 3}
    assert set(first_frames[:, 0, 3]) == {-1, 1}


def test_stock_libraries_read_the_shards():
    stages = Stages(smoke("recipe=zebra_1d"), World())
    folder, data = stages.shards.folder, stages.splits["train"]
    paths = [str(path) for path in sorted(folder.glob("train-*.tar"))]
    samples = list(webdataset.WebDataset(paths, shardshuffle=False))
    assert [json.loads(sample["json"])["environment"] for sample in samples] == data.environment.tolist()
    tokens = np.load(io.BytesIO(samples[5]["npy"]))
    assert tokens.shape == (2, 25, 4, 2)
    np.testing.assert_array_equal(tokens[0], load_tokenizer(folder / "tokenizer").encode(torch.tensor(data[5].values)))
    code = f"import datasets; print(datasets.load_dataset('webdataset', data_files={paths})['train'][5]['npy'])"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == tokens.tolist()


def test_shards_follow_the_data_and_the_tokenizer(tmp_path, empty_cache):
    def shards(*overrides):
        stages = Stages(smoke(f"data.path={tmp_path / 'u.npy'}", "data.per_environment=4", *overrides), World())
        return stages.shards.folder, stages.tokenizer_run

    np.save(tmp_path / "u.npy", drifting_waves())
    first, tokenizer = shards()
    written = (first / "train-00000.tar").stat().st_mtime_ns
    assert shards("train.steps=7", "tokenizer.train.log_every=1")[0] == first
    assert (first / "train-00000.tar").stat().st_mtime_ns == written
    retrained, other = shards("tokenizer.train.steps=21")
    assert retrained != first
    remove(tokenizer)
    other.rename(tokenizer)  # the same settings, and other weights
    assert shards()[0] == retrained
    before = (tmp_path / "u.npy").stat()
    np.save(tmp_path / "u.npy", drifting_waves(seed=1))
    os.utime(tmp_path / "u.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shards()[0] not in (first, retrained)


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_shard_is_named_and_can_be_replaced(tmp_path, empty_cache, damage):
    shard = Stages(smoke(), World()).shards.folder / "train-00000.tar"
    whole, content = checksum(shard), bytearray(shard.read_bytes())
    content[3000] ^= 1
    shard.write_bytes(content[:5000] if damage == "truncate" else content)
    message = refusal("pretrain", output=tmp_path / "run")
    assert str(shard) in message
    assert "Delete it" in message
    shard.unlink()
    pdeherd("pretrain", output=tmp_path / "run")
    assert checksum(shard) == whole
