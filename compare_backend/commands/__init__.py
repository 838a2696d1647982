"""Records and times a user's program without any edit to it.

`probe/` is loaded into the user's program. There it finds where each step ends, and waits between steps for orders.

Everything else runs in our own process. `processes.py` starts, freezes and kills a command's processes, and
`program.py` gives the probe its orders. `rounds.py` lets two programs take turns, for as many steps as `schedule.py`
plans and as many rounds as `stopping.py` asks for. `keeping.py` puts the run folders in place, and `checkout.py`
prepares the files of `--base_rev`.
"""
