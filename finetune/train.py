"""Adapt a pretrained model or train a head: the same as `pdeherd finetune`."""

from pdeherd.cli import script

if __name__ == "__main__":
    script("finetune")
