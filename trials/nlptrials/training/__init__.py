"""One trial: its plan, its step, its loop and its run folder."""
