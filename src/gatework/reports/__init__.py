"""HTML pages that open offline."""

from gatework.reports.forecast import write_forecast_report

__all__ = ["write_forecast_report"]
