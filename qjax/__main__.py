from qjax.cli import run

run()
