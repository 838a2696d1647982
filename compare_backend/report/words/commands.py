"""Words for how we ran the user's commands."""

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
        how = f"the command ran {counted(ran.rounds, 'time')}"
    elif ran.apart:
        how = f"whole runs alternated, since {_WHY_APART[ran.apart]}, for {counted(ran.rounds, 'round')}"
    else:
        how = f"the commands took turns for {counted(ran.rounds, 'round')}"
    steps = (f"{short_name(name)}{'.step()' if trains else '()'}" for trains, name in dict.fromkeys(ran.markers))
    limit = "; --time_limit allowed no more" if ran.out_of_time else ""
    return f"{how}, timing {counted(ran.steps, 'step')} each, marked by {' and '.join(steps)}{limit}"
