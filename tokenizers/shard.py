"""Write the token shards, building whatever is missing before it: the same as `pdeherd shard`."""

from pdeherd.cli import script

if __name__ == "__main__":
    script("shard")
