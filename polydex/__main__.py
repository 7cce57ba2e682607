import sys

from polydex.cli import main

sys.exit(main())
