"""The parts of a mirror: what its table holds, and how that differs from what its pipeline gives."""
