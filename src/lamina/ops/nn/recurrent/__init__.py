"""Recurrent layers. Each runs over a whole sequence as one node of the tape, with one fused op for a step."""
