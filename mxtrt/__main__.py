import sys

from mxtrt.cli import main

sys.exit(main())
