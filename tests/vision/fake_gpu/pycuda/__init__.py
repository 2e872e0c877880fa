"""A fake of the part of pycuda that the TensorRT worker uses."""
