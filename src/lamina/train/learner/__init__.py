"""The Learner: its loop and step, its batches, its metrics and its logs."""
