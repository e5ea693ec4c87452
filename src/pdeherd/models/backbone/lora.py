"""Low-rank updates of the Llama's matrices, through peft."""

import torch

from pdeherd.models.backbone.llama import Backbone

MATRICES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def add_lora(backbone: Backbone, rank: int) -> None:
    """Freeze the layers, and give each of their matrices an update that starts at zero."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=MATRICES)
    inject_adapter_in_model(config, backbone.model.layers)


@torch.no_grad()
def merge_lora(backbone: Backbone) -> None:
    """Merge the updates into the matrices, so that a saved model needs no peft."""
    for parent in list(backbone.model.layers.modules()):
        for name, child in parent.named_children():
            if hasattr(child, "get_base_layer"):
                child.merge()
                setattr(parent, name, child.get_base_layer())
