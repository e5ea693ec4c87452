"""Train the tokenizer, building whatever is missing before it: the same as `pdeherd tokenize`."""

from pdeherd.cli import script

if __name__ == "__main__":
    script("tokenize")
