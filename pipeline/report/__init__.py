"""The report: tables and figures from the result tables, as one HTML page or as files for a paper."""
