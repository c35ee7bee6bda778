"""What every package needs: errors, limits, files, threads, ranks and random numbers."""
