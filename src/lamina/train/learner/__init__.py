"""The Learner: its loop and step, its batches and process group, its metrics and its logs."""
