"""What to run: studies, their files and grids, and what makes two runs the same."""
