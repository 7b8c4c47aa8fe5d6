"""Recurrent layers. Each runs over a whole sequence as one node of the tape, of fused ops for a step or several."""
