"""The backbone that a run starts from."""

from pathlib import Path

from pdeherd.models.backbone.llama import Backbone
from pdeherd.models.backbone_model import described_backbone, load_backbone
from pdeherd.pipeline.run_folder import has_progress
from pdeherd.runtime.files import checksum
from pdeherd.runtime.model_folder import WEIGHTS, backbone_folder, describe
from pdeherd.runtime.released import is_retired, no_longer_shipped
from pdeherd.tokenizers.base import Tokenizer
from pdeherd.tokenizers.loading import load_tokenizer


class Pretrained:
    """Of a retired model only the description is left, which is enough for a run whose checkpoint has the weights."""

    def __init__(self, source: str, run: Path) -> None:
        self.folder = backbone_folder(source)
        self.description, self.is_retired = describe(self.folder), is_retired(source)
        if self.is_retired and not has_progress(run):
            raise no_longer_shipped(source)

    @property
    def checksum(self) -> str:
        return self.description["weights_sha256"] if self.is_retired else checksum(self.folder / WEIGHTS)

    def load(self) -> tuple[Backbone, Tokenizer]:
        if not self.is_retired:
            return load_backbone(self.folder)
        tokenizer = load_tokenizer(self.folder / "tokenizer")
        return described_backbone(self.description, tokenizer), tokenizer
