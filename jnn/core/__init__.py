"""What every part uses: pytrees, checks, devices, sharding, memory limits and tables."""
