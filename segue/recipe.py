"""The settings that shape a model and a list. They are stored in Redis beside what they made."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from segue.codes import BUILT_IN, action_code

DEFAULT_SCORES = {"loop": 5, "share": 4, "collect": 3, "play": 2, "listen": 1, "skip": -2, "block": -5}

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Score = Annotated[float, Field(ge=-1e6, le=1e6)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Recipe(Strict):
    """How events become scores, and scores a model."""

    scores: dict[Name, Score] = Field(default={}, validate_default=True)
    """Score of each action. Entries change or add to the built-in ones."""
    neutral_rating: Score = 3.0
    """A rating scores itself minus this."""
    half_life_days: float = Field(180.0, gt=0)
    """An event's score halves in this time, counted back from the user's latest event."""
    fade_floor: float = Field(0.25, gt=0, le=1)
    """The share of its score that an event always keeps. 1 turns fading off."""

    factors: int = Field(64, ge=1, le=1024)
    """Length of each user's and track's vector."""
    iterations: int = Field(15, ge=1, le=1000)
    """The most epochs in a refit."""
    tolerance: float = Field(0.001, ge=0)
    """A refit stops once an epoch lowers the loss by less than this share. 0 runs every epoch."""
    regularization: float = Field(10.0, gt=0)
    """The ridge penalty on vectors."""
    alpha: float = Field(2.0, ge=0)
    """Confidence in a score is 1 + alpha × f(its size)."""
    confidence: Literal["log", "linear", "constant"] = "log"
    """That f: log1p, the identity, or 1."""
    frequency_scaling: float = Field(0.0, ge=0, le=1)
    """How far the penalty grows with the length of a history."""

    @field_validator("scores")
    @classmethod
    def _add_to_built_in(cls, given: dict[str, float]) -> dict[str, float]:
        if fixed := sorted(given.keys() & (BUILT_IN.keys() - DEFAULT_SCORES.keys())):
            raise ValueError(f"{fixed[0]} has no score of its own")
        owners: dict[int, str] = {}
        for action in given:
            if (other := owners.setdefault(action_code(action), action)) != action:
                raise ValueError(f"{other} and {action} would be stored under one code; rename the newer")
        return {action: float(score) for action, score in (DEFAULT_SCORES | given).items()}


class ListSpec(Strict):
    """One named list."""

    enabled: bool = True
    """false drops the list, and deletes it for every user."""
    size: int = Field(50, ge=1, le=1000)
    """Tracks in the list."""
    follows: Literal["taste", "session"] = "taste"
    """Long-term taste, or what was just played."""


DEFAULT_LISTS: dict[str, dict[str, Any]] = {"for-you": {}, "up-next": {"follows": "session"}}
