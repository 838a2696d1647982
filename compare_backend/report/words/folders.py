"""Words for what was noticed while finding the captures in a folder."""
