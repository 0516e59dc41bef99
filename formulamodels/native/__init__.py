"""Turn the kernels' Python source into machine code, without making users wait for Numba.

Most of the time that Numba takes is its own Python, which types the kernels and writes LLVM code.
So that is done when the wheel is built (`compiler`), and the LLVM code is shipped. On first use,
llvmlite makes machine code of it for the processor at hand, and saves that (`loader`). Numba is
imported only where no shipped code matches the source, the platform and llvmlite's version.
"""
