import sys

from fuzz.rewrites.runner import main

sys.exit(main())
