"""`python -m nlptrials`: a cluster trial when Determined starts it, and otherwise the command."""

import os
import sys

from nlptrials.cli.app import exit_code, main

if __name__ == "__main__":
    if len(sys.argv) == 1 and "DET_ALLOCATION_ID" in os.environ:
        from nlptrials.engines.cluster import run_trial

        sys.exit(exit_code(run_trial))
    sys.exit(main())
