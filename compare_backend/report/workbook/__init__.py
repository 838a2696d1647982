"""The Excel workbook: Summary first, then a worksheet per table, with banners in row 1 and headers in row 3."""
