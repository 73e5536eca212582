"""The back end for GPUs and TPUs."""
