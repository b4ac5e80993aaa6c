"""What all the tools share."""
