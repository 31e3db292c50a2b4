"""The message that both sides agree on."""

from pydantic import BaseModel, Field

QUEUE = "jobs"


class Job(BaseModel):
    name: str
    seconds: float = Field(ge=0, le=600)
