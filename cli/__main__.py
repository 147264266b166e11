"""`python -m freshrank.cli`, and the file to give to spark-submit."""

from freshrank.cli.app import app

app(prog_name="freshrank")
