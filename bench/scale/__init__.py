"""Large data, long runs, many ranks and many trials."""
