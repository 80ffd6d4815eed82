"""The user's own files, read into a corpus."""

from nlptrials.data.user_files.frames import store_frames
from nlptrials.data.user_files.remembered import load_scored

__all__ = ["load_scored", "store_frames"]
