"""Words for what was noticed while finding where an error begins."""
