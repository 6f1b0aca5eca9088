"""CPU or GPU, and why: the cost model, its calibration and the record of each decision."""
