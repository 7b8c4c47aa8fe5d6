"""Sums, extremes, statistics and running totals along dimensions."""
