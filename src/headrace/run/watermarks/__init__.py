"""The parts that the watermark and replay strategies are made of."""
