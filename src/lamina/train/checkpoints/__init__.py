"""The Learner's checkpoints: what they hold, and checking that a resumed run is the one that saved them."""
