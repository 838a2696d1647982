"""Words the remark that says how the user's commands were run: how often, whether in turns, and what a step was."""

from __future__ import annotations

from compare_backend.model.command_runs import CommandsRan
from compare_backend.report.words.figures import counted, short_name
from compare_backend.report.words.saying import say

_WHY_APART = {
    "device memory": "both would not fit on the device",
    "host memory": "both would not fit in memory",
    "failed together": "the commands could not run at once",
}


@say.register
def _commands_ran(ran: CommandsRan) -> str:
    if len(ran.markers) == 1:
        how = f"the command ran {'once' if ran.rounds == 1 else f'{ran.rounds} times'}"
    elif ran.apart:
        how = f"whole runs alternated, since {_WHY_APART[ran.apart]}, for {counted(ran.rounds, 'round')}"
    else:
        how = f"the commands took turns for {counted(ran.rounds, 'round')}"
    steps = (f"{'steps' if trains else 'calls'} of {short_name(name)}" for trains, name in dict.fromkeys(ran.markers))
    limit = "; --time_limit allowed no more" if ran.out_of_time else ""
    each = " in each run" if ran.rounds * len(ran.markers) > 1 else ""
    return f"{how}, timing {ran.steps:,} {' or '.join(steps)}{each}{limit}"
