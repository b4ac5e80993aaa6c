"""What only makes the published figures. benchmark.sh runs these; the wheel does not hold them."""
