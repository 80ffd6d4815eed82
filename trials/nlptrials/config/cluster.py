"""The keys that matter only on a cluster: Determined's `log_policies` and `slurm`."""

import re
import shlex
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from nlptrials.config.section import Section

# A trial starts its last line with this when another start would fail in the same way.
FATAL = "[nlptrials] fatal error: "
# The pattern does not match its own text, which each trial logs with its config.
LOG_POLICY = {
    "name": "nlptrials fatal error",
    "pattern": r"\[nlptrials\] fatal error",
    "action": "cancel_retries",
}
# The Slurm engine finds its jobs by name, and lays out their tasks itself.
OUR_SBATCH_OPTIONS = (
    *("--job-name", "--array", "--nodes", "--ntasks", "--ntasks-per-node", "--output", "--error"),
    *("-J", "-a", "-N", "-n", "-o", "-e"),
)


class Slurm(Section):
    slots_per_node: PositiveInt | None = None
    gpu_type: Annotated[str, Field(pattern=r"^[\w.+-]+$")] | None = None  # It goes into a script.
    sbatch_args: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _options_only(self) -> Self:
        for given in self.sbatch_args:
            if not (given.startswith("-") and given.isprintable()):
                raise ValueError(f"{given!r} is not an sbatch option. Write --partition=gpu")
        for word in self.words():
            option = word.partition("=")[0] if word.startswith("--") else word[:2]
            if option in ("--clusters", "--cluster", "-M"):
                raise ValueError(f"squeue would not find a job with {option}. Set SLURM_CLUSTERS")
            # sbatch takes any abbreviation of a long option.
            if len(option) > 1 and any(ours.startswith(option) for ours in OUR_SBATCH_OPTIONS):
                raise ValueError(
                    f"nlptrials sets {option} itself. Remove it; --workers, --slots and "
                    "slurm.slots_per_node give the jobs their size"
                )
        return self

    def partition(self) -> str | None:
        """The last one that the options name."""
        named = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(self.words()))
        return named[-1] if named else None

    def words(self) -> list[str]:
        """The options as sbatch's command line would have them."""
        return [word for given in self.sbatch_args for word in shlex.split(given)]
