"""What the queue asks of SLURM. Values go into a job script, so each has a strict form."""

import re
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from engine.options import Options

_NAME = r"\w[\w.,-]*"
_FORMS = {
    **dict.fromkeys(("partition", "account", "interface"), _NAME),
    "memory": r"[1-9]\d{0,6}[MGT]",
    "time": r"(?=.*[1-9])(\d{1,4}-)?\d{1,6}(:\d\d){0,2}",
}


class SlurmOptions(Options):
    """The size of each job, and how many there may be."""

    partition: str | None = Field(None, description="The partition; SLURM's default if not given.")
    account: str | None = Field(None, description="The account to charge.")
    cores: int = Field(4, ge=1, le=1024, description="The cores of each job.")
    gpus: int = Field(0, ge=0, le=64, description="The GPUs of each job.")
    memory: str = Field("16G", description="The memory of each job, as in 16G or 500M.")
    time: str = Field("4:00:00", description="The wall time of each job, as in 90 or 12:00:00.")
    max_jobs: int = Field(4, ge=1, le=256, description="The most jobs at once.")
    interface: str | None = Field(None, description="The network interface, as in ib0.")

    @field_validator("memory", mode="before")
    @classmethod
    def _as_slurm_writes_it(cls, memory: Any) -> Any:
        return re.sub("I?B$", "", str(memory).upper().replace(" ", ""))

    @field_validator(*_FORMS)
    @classmethod
    def _check_form(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is not None and not re.fullmatch(_FORMS[str(info.field_name)], value, re.ASCII):
            raise ValueError("it does not have the expected form")
        return value

    def jobs_for(self, runs: list[tuple[int, str]]) -> int:
        """Return how many jobs it takes to train these runs, each given by threads and device."""
        cores = gpus = 0
        for threads, device in runs:
            if self.gpus or not device.startswith("cuda"):
                cores += min(threads or 1, self.cores)
                gpus += bool(self.gpus) and device != "cpu"
        return min(self.max_jobs, max(-(-cores // self.cores), -(-gpus // (self.gpus or 1))))
