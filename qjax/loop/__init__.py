"""One run as pure functions: act, absorb, evaluate, log. It names no agent and no world."""
