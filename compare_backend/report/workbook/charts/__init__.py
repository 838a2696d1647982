"""The workbook's charts, which are native Excel charts: one file for each sheet that has any."""
