"""From Python functions to compiled programs: `compile`, `trace` and `@fused`."""
