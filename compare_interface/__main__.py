from compare_interface.cli import run

run()
