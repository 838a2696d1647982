"""The summary, laid out once. The terminal, Markdown, the Summary sheet, the notebook and the page only draw it."""
