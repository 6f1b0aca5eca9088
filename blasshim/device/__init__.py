"""The only code that knows CUDA: start-up, transfers, residency and the libraries' routines."""
