"""The base class of all settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """A group of typed settings. It refuses keys that it does not declare, and cannot be changed once made."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        """YAML reads `on`, `off`, `yes` and `no` as booleans, which pydantic would take for 1 and 0."""
        kind = str(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and "bool" not in kind and ("int" in kind or "float" in kind):
            raise ValueError("this must be a number")
        return value

    def unused(self) -> dict[str, str]:
        """The keys or sections that have no effect, given the other settings, each with the reason."""
        return {}
