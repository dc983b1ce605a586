"""`python -m alwpr_cli` is `uqrun`."""

from alwpr_cli.cli import main

main()
