"""What a compile tells its user: the parts of the report, and the IR dump."""
