"""`python -m nbpasses` is the `nbpasses` command."""

from nbpasses.cli import main

raise SystemExit(main())
