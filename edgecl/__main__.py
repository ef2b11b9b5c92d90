import sys

from edgecl.cli.main import main

sys.exit(main())
