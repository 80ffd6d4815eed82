"""report.html: one file that opens with no network, for a run or a search."""

from nlptrials.analysis.report.page import write_report

__all__ = ["write_report"]
