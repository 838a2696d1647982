"""The notice that says how the two commands were run, when the tool ran them itself."""

from typing import Literal

from compare_backend.model.notice import Notice

WhyApart = Literal["device memory", "host memory", "failed together"]


class CommandsRan(Notice, frozen=True):
    rounds: int  # how often each command was run
    steps: int  # timed in each run
    markers: tuple[tuple[bool, str], ...]  # for each command: whether it trains, and what marks its steps
    apart: WhyApart | None = None  # why two commands did not take turns
    out_of_time: bool = False
