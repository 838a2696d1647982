"""The self-contained HTML page: its template, scripts and styles, and the code that fills it."""
