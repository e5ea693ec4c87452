"""Pretrain the backbone, building whatever is missing before it: the same as `pdeherd pretrain`."""

from pdeherd.cli import script

if __name__ == "__main__":
    script("pretrain")
