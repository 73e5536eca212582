"""The training loop, and all that turns it into a sweep."""
