"""The splits that a finished model is evaluated on, which leave out what its run has seen."""

from dataclasses import dataclass
from functools import cached_property

from pdeherd.data.readers.split_names import MAIN_SPLITS
from pdeherd.data.survey import Survey
from pdeherd.pipeline.split_record import SplitRecord
from pdeherd.pipeline.splits import Splits


@dataclass
class ScoredSplits(Splits):
    record: SplitRecord | None = None  # of the model's run, if that is at hand
    is_own: bool = False  # whether these are the run's own data, and not ones that were named for the evaluation

    @property
    def has_training(self) -> bool:
        return self.is_generated or self.surveys["train"] is not self.surveys["test"]

    @cached_property
    def surveys(self) -> dict[str, Survey]:
        data, record = self.user_data, self.record
        if self.is_own and (record is None or data.division in record.divisions):
            return data.splits
        splits = dict(data.named)
        if "test" not in splits:
            everything = splits["test"] = splits.pop("train")
            if record and len(trained := everything.with_content(record.trained)):
                splits["train"] = trained
        elif not self.is_own:
            data.say(f"Only the test split of {splits['train'].dataset.name} is scored, since the data name one.")
        for name in splits:
            if name == "test" or name not in MAIN_SPLITS:
                splits[name] = data.without_short_runs(
                    data.unseen(splits[name], record.seen) if record else splits[name]
                )
        if self.is_own:
            data.say("The data or their settings have changed since the run, which is scored on what it has not seen.")
        if "train" in splits and len(splits["train"].without_content(splits["test"].hashes)[1]):
            del splits["train"]  # the baselines may not learn from what is scored
        return {"train": splits["test"], "validation": splits["test"]} | splits
