"""report.html: one file that opens with no network, for a run or a search."""

from nlptrials.runner.report.page import write_report

__all__ = ["write_report"]
