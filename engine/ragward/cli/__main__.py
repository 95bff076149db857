"""`python -m ragward.cli`."""

from ragward.cli import main

raise SystemExit(main())
