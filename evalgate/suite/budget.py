"""The keys of evalgate.yaml that limit what a case's runs use. verdict/budget.py holds cases to them."""

from typing import Annotated

from pydantic import Field

from evalgate.graders.base import Spec

# The upper bound catches a percentage that was written as 25.
_Increase = Annotated[float, Field(ge=0, le=4)] | None


class BudgetGates(Spec):
    """Limits on the mean of a case's runs with the plugin. null turns one off."""

    budget_usd: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="The most that a run costs.")
    budget_tokens: int | None = Field(default=None, gt=0, description="The most tokens that a run reads and writes.")
    budget_turns: float | None = Field(default=None, ge=1, allow_inf_nan=False, description="The most turns of a run.")
    max_cost_increase: _Increase = Field(default=None, description="Over the base, as a fraction: 0.25 is 25%.")
    max_tokens_increase: _Increase = Field(default=None, description="The same for tokens.")
    max_turns_increase: _Increase = Field(default=None, description="The same for turns.")

    def budget(self) -> tuple[tuple[str, float], ...]:
        """Each limit that is set, with its key."""
        return tuple((key, limit) for key in BUDGET_KEYS if (limit := getattr(self, key)) is not None)


BUDGET_KEYS = tuple(BudgetGates.model_fields)
