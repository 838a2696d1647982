"""The sheets that hold the answer itself, and so have words in their cells."""
