"""The hint for a key that does not exist."""

from collections.abc import Iterable

from pdeherd.runtime.errors import PdeherdError, unknown

_EPOCHS = "epochs n_epochs num_epochs max_epochs num_train_epochs"
# What other training libraries call each setting.
USUAL_NAMES = {
    "train.rate": "lr learning_rate max_lr peak_lr base_lr",
    "train.batch": "batch_size bs batchsize global_batch_size train_batch_size per_device_train_batch_size",
    "train.steps": f"{_EPOCHS} max_steps num_steps n_steps max_iters iters",
    "train.epochs": _EPOCHS,
    "train.seconds": "max_time time_limit",
    "train.accumulation": "gradient_accumulation_steps accumulate_grad_batches grad_accum",
    "train.clip": "max_grad_norm grad_clip gradient_clip_val clip_grad_norm",
    "train.warmup": "warmup_steps warmup_ratio",
    "train.schedule": "scheduler lr_scheduler lr_scheduler_type",
    "train.weight_decay": "wd",
    "train.precision": "dtype amp bf16 fp16 mixed_precision",
    "train.activation_checkpointing": "gradient_checkpointing",
    "train.checkpoint_every": "save_steps save_every",
    "train.log_every": "logging_steps log_interval",
    "depth": "n_layers n_layer num_layers num_hidden_layers layers",
    "width": "hidden_size hidden_dim hidden_channels d_model n_embd embed_dim dim",
    "heads": "n_heads n_head num_heads num_attention_heads",
    "codebook": "vocab_size codebook_size",
    "code_size": "latent_dim",
    "lora_rank": "lora_r",
    "data.window": "context_length seq_len sequence_length",
    "data.path": "data_path data_dir dataset",
    "output": "output_dir out_dir out outdir save_dir",
    "backbone": "pretrained checkpoint model_name_or_path",
}


def unknown_key(key: str, valid: Iterable[str]) -> PdeherdError:
    keys = sorted(valid, key=lambda each: each.count("."))
    name = key.rpartition(".")[2].lower().replace("-", "_")
    endings = tuple(f".{ours}" for ours, usual in USUAL_NAMES.items() if name in usual.split()) or f".{name}"
    meant = [each for each in keys if f".{each}".endswith(endings) and each != key]
    if not meant:
        return unknown("key", key, keys)
    in_section = [each for each in meant if each.split(".")[0] == key.split(".")[0]]
    return PdeherdError(f"Unknown key '{key}'. Did you mean {' or '.join(in_section or meant)}?")
